"""Planner, checkpoints and executor. Knows nothing of PyTorch."""
