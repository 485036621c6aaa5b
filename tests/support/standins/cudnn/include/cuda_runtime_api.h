/* The three types that cuDNN's headers take from the CUDA toolkit. */
#include <stddef.h>
typedef struct CUstream_st *cudaStream_t;
typedef struct CUgraph_st *cudaGraph_t;
