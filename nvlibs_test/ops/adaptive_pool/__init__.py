"""Pooling to a stated output size."""
