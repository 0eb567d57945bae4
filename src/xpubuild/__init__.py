"""Build PyTorch for Intel GPUs with one command."""

__version__ = "0.2.0"
