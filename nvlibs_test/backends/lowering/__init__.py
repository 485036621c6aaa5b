"""Restates a problem in the terms that a library takes, and does the rest in its place."""
