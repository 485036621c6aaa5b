"""Back ends made from a user's own function."""
