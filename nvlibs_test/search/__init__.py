"""Looking for failing cases, and making them small: `fuzz` and `shrink`."""
