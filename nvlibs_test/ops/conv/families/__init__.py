"""The families of generated convolution cases."""
