"""Data, bounds and comparison, for any operation."""
