"""The geometry that every stage shares: boxes, moves, tensors, dtypes and device meshes."""
