"""APEX in Jupyter: a kernel that runs under it, and its figures from inside."""
