"""`apex bench scheduler`: programs whose kernels can be batched, or run side by side."""
