"""Networks as PyTorch modules, and where they come from."""
