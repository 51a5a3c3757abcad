"""Finds a mapping from a twin: the user's own PyTorch module for the model in a checkpoint.

Both sides are grouped into layers (source_layers, module). The layers are brought to a common grain (alignment) and
paired (pairing). Each pair says how its arrays become tensors (transforms, cells), which is written as an ordinary
mapping (rules). Where several answers are possible, the user's example decides (search).
"""
