"""Writes an Orbax checkpoint without Orbax: each array is a zarr 3 folder, whose files tensorstore encodes."""
