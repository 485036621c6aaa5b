"""The gradient of a convolution's bias."""
