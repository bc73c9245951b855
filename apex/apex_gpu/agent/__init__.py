"""Runs inside the job's Python, and replays its repeating PyTorch calls as CUDA graphs.

It imports only the standard library and torch, as APEX may be installed in another environment.
"""
