# --dtype leaves the tensors whose names end so as stored. transformers too loads them as float32 in a model of any dtype.
# They are added to a router's scores, which differ by less than 16 bits can show, so rounding chooses other experts.
endings: [.e_score_correction_bias, .expert_bias]
