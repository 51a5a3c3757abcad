# What holds for a Hugging Face folder of any family.

# --dtype leaves these tensors as stored, and transformers too loads them as float32 whatever the model's dtype.
# They are added to a router's scores, which differ by less than 16 bits can show, so rounding chooses other experts.
uncast: ["*.e_score_correction_bias", "*.expert_bias"]
