"""PyTorch's memory snapshots."""
