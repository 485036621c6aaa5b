"""Convolution with a bias and an activation."""
