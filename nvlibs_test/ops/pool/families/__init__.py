"""The family of generated pooling cases."""
