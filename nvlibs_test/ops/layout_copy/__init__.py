"""A copy of a tensor into another layout."""
