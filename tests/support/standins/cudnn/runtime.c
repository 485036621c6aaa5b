/* The calls of the CUDA runtime that a program from `shrink --script` makes, on host memory. */
#include <stdlib.h>
#include <string.h>

int cudaMalloc(void **memory, size_t bytes) { return posix_memalign(memory, 256, bytes); }

int cudaMemset(void *memory, int value, size_t bytes) { return memset(memory, value, bytes), 0; }

int cudaMemcpy(void *to, const void *from, size_t bytes, int kind) {
  return memcpy(to, from, bytes), 0;
}

int cudaDeviceSynchronize(void) { return 0; }
