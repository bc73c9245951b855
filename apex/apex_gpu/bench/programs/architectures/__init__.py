"""Well-known models, with random weights and made-up inputs: one module for each library."""
