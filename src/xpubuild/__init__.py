"""Build PyTorch for Intel GPUs with one command."""
