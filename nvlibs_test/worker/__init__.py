"""The process in which kernels run, and the client that drives it."""
