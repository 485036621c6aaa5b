"""The `numpy` back end: real convolution and pooling algorithms in the case's own precision.

They share no arithmetic with the reference, so that each is a check on the other.
"""
