"""Floating-point convolution and its two gradients."""
