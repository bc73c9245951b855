"""A small real CUDA program, for `apex demo` and `apex doctor`."""
