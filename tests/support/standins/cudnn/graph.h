/* The graph API's descriptors, which keep the attributes that they are given. */
#include "standin.h"

enum { MAX_ATTRIBUTES = 10, MAX_BYTES = 1024 };

typedef struct {
  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  int64_t count;
  union { char bytes[MAX_BYTES]; int64_t int64[8]; int int32[8]; void *pointer[8]; float single; double real; };
} Attribute;

typedef struct Descriptor {
  cudnnBackendDescriptorType_t kind;
  bool finalized;
  int count;
  Attribute attributes[MAX_ATTRIBUTES];
  /* Handed down from the operation to the plan when each is finalized. */
  struct {
    Problem problem;
    int64_t uid[3], engine, knob;
    double alpha, beta;
    const struct Descriptor *graph;
  } state;
} Descriptor;

const Attribute *find(const Descriptor *d, cudnnBackendAttributeName_t name);
Descriptor *linked(const Descriptor *d, cudnnBackendAttributeName_t name);
double real(const Descriptor *d, cudnnBackendAttributeName_t name, double otherwise);
Tensor read_tensor(const Descriptor *tensor);
bool is_pooling(const Descriptor *operation);
cudnnStatus_t read_pooling(Descriptor *operation);
cudnnStatus_t run_graph(const Descriptor *graph, const Descriptor *pack, Launch launch);
