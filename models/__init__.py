"""PyTorch networks, their training and their weights."""
