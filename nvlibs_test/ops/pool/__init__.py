"""Pooling under a sliding window."""
