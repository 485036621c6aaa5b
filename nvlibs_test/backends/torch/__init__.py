"""PyTorch, on the CPU or on a CUDA device."""
