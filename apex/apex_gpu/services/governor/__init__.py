"""Saves energy within a slow-down budget. Only `governor.changing` can alter a GPU's settings."""
