"""Max pooling that also returns where each maximum lies."""
