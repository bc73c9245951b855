"""Ordinary PyTorch and JAX programs that know nothing of APEX, and the worker that steps them.

They may run in another Python environment, so they import nothing from the rest of the package.
"""
