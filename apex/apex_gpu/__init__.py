"""APEX runs an unmodified CUDA program faster, with the same results."""
