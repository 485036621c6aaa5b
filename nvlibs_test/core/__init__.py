"""The types that all other packages share. It imports none of them."""
