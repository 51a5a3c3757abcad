"""Options and a step in, a plan out. Nothing here reads array data."""
