/* The graph API's planning. A graph's first operation decides which engines take it.
 *
 * Engine 0 is plain. 1 uses TF32 and has a knob, of which it takes the even values. 2 rounds float
 * to half. 3 never plans. 4 is not deterministic and needs equal pads. The heuristics suggest
 * engine 1 with its knob at 2, and then at -1, which is outside the advertised range.
 * The fault `compiles_at_run_time` gives an engine that note.
 */
#include "graph.h"

enum { ENGINES = 5, KNOB = CUDNN_KNOB_TYPE_TILE_SIZE };

static size_t width(cudnnBackendAttributeType_t type) {
  switch (type) {
    case CUDNN_TYPE_CHAR: case CUDNN_TYPE_BOOLEAN: return 1;
    case CUDNN_TYPE_HANDLE: case CUDNN_TYPE_INT64: case CUDNN_TYPE_DOUBLE: case CUDNN_TYPE_VOID_PTR:
    case CUDNN_TYPE_BACKEND_DESCRIPTOR: return 8;
    default: return 4;
  }
}

const Attribute *find(const Descriptor *d, cudnnBackendAttributeName_t name) {
  static const Attribute none;
  for (int i = 0; i < d->count; i++)
    if (d->attributes[i].name == name) return &d->attributes[i];
  return &none;
}

Descriptor *linked(const Descriptor *d, cudnnBackendAttributeName_t name) { return find(d, name)->pointer[0]; }

double real(const Descriptor *d, cudnnBackendAttributeName_t name, double otherwise) {
  const Attribute *a = find(d, name);
  return !a->count ? otherwise : a->type == CUDNN_TYPE_FLOAT ? a->single : a->real;
}

Tensor read_tensor(const Descriptor *d) {
  Tensor t = {find(d, CUDNN_ATTR_TENSOR_DATA_TYPE)->int32[0], find(d, CUDNN_ATTR_TENSOR_DIMENSIONS)->count};
  memcpy(t.dim, find(d, CUDNN_ATTR_TENSOR_DIMENSIONS)->int64, sizeof t.dim);
  memcpy(t.stride, find(d, CUDNN_ATTR_TENSOR_STRIDES)->int64, sizeof t.stride);
  t.alignment = find(d, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)->int64[0];
  if (find(d, CUDNN_ATTR_TENSOR_VECTOR_COUNT)->int64[0] == 4) { /* Sizes and strides count vectors. */
    t.dim[1] *= 4;
    for (int i = 0; i < t.rank; i++) t.stride[i] *= 4;
    if (t.type == CUDNN_DATA_INT8) t.type = CUDNN_DATA_INT8x4;
    else t.stride[1] = 1; /* A bias, whose vectors lie end to end, or a virtual tensor. */
  }
  return t;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind, cudnnBackendDescriptor_t *made) {
  Descriptor *d = *made = calloc(1, sizeof *d);
  d->kind = kind;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t d) {
  free(d);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void *values) {
  Descriptor *d = descriptor;
  REQUIRE(!d->finalized && d->count < MAX_ATTRIBUTES && count * width(type) <= MAX_BYTES, CUDNN_STATUS_BAD_PARAM);
  Attribute *a = &d->attributes[d->count++];
  *a = (Attribute){name, type, count};
  memcpy(a->bytes, values, count * width(type));
  return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t read_operation(Descriptor *d, int result, const cudnnBackendAttributeName_t names[6]) {
  Problem *p = &d->state.problem;
  for (int t = 0; t < 3; t++) {
    const Descriptor *tensor = linked(d, names[t]);
    REQUIRE(tensor && tensor->finalized, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
    p->tensor[t] = read_tensor(tensor);
    d->state.uid[t] = find(tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID)->int64[0];
  }
  const Descriptor *conv = linked(d, names[3]);
  Geometry *g = &p->geometry;
  g->axes = find(conv, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS)->int64[0];
  g->mode = find(conv, CUDNN_ATTR_CONVOLUTION_CONV_MODE)->int32[0];
  g->groups = p->tensor[X].dim[1] / p->tensor[W].dim[1];
  memcpy(g->before, find(conv, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)->int64, sizeof g->before);
  memcpy(g->after, find(conv, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS)->int64, sizeof g->after);
  memcpy(g->stride, find(conv, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES)->int64, sizeof g->stride);
  memcpy(g->dilation, find(conv, CUDNN_ATTR_CONVOLUTION_DILATIONS)->int64, sizeof g->dilation);
  p->result = result, d->state.alpha = real(d, names[4], 1), d->state.beta = real(d, names[5], 0);
  return validate(p);
}

#define OPERATION(result, P, x, w, y)                                                              \
  read_operation(d, result, (cudnnBackendAttributeName_t[]){                                       \
    CUDNN_ATTR_OPERATION_CONVOLUTION_##P##_##x, CUDNN_ATTR_OPERATION_CONVOLUTION_##P##_##w,        \
    CUDNN_ATTR_OPERATION_CONVOLUTION_##P##_##y, CUDNN_ATTR_OPERATION_CONVOLUTION_##P##_CONV_DESC,  \
    CUDNN_ATTR_OPERATION_CONVOLUTION_##P##_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_##P##_BETA})

static cudnnStatus_t inherit(Descriptor *d, cudnnBackendAttributeName_t name) {
  const Descriptor *parent = linked(d, name);
  REQUIRE(parent && parent->finalized, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
  d->state = parent->state;
  return CUDNN_STATUS_SUCCESS;
}

static bool takes_types(const Descriptor *graph) {
  const Tensor *t = graph->state.problem.tensor;
  if (is_pooling(linked(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS))) return true;
  if (t[W].type == CUDNN_DATA_INT8 || t[W].type == CUDNN_DATA_INT8x4) return true;
  const Tensor *operand = &t[graph->state.problem.result == X ? Y : X];
  if (operand->type == CUDNN_DATA_FP8_E4M3 || operand->type == CUDNN_DATA_FP8_E5M2) return true;
  bool fused = find(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS)->count > 1;
  int source = graph->state.problem.result == X ? Y : X; /* The other may be virtual. */
  return t[source].type == t[W].type && (fused || t[X].type == t[Y].type);
}

static cudnnStatus_t finalize(Descriptor *d) {
  const Problem *p = &d->state.problem;
  switch (d->kind) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR: return OPERATION(Y, FORWARD, X, W, Y);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR: return OPERATION(X, BWD_DATA, DX, W, DY);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR: return OPERATION(W, BWD_FILTER, X, DW, DY);
    case CUDNN_BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR:
    case CUDNN_BACKEND_OPERATION_RESAMPLE_BWD_DESCRIPTOR: return read_pooling(d);
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
      TRY(inherit(d, CUDNN_ATTR_OPERATIONGRAPH_OPS));
      d->state.graph = d;
      return CUDNN_STATUS_SUCCESS;
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
      TRY(injected("heuristic", ANY));
      return inherit(d, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
    case CUDNN_BACKEND_ENGINE_DESCRIPTOR:
      TRY(inherit(d, CUDNN_ATTR_ENGINE_OPERATION_GRAPH));
      d->state.engine = find(d, CUDNN_ATTR_ENGINE_GLOBAL_INDEX)->int64[0];
      REQUIRE(d->state.engine < ENGINES, CUDNN_STATUS_BAD_PARAM_OUT_OF_BOUND);
      REQUIRE(d->state.engine != 3, CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH);
      return CUDNN_STATUS_SUCCESS;
    case CUDNN_BACKEND_ENGINECFG_DESCRIPTOR: {
      TRY(inherit(d, CUDNN_ATTR_ENGINECFG_ENGINE));
      const Descriptor *choice = linked(d, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES);
      if (!choice) return CUDNN_STATUS_SUCCESS;
      REQUIRE(find(choice, CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE)->int32[0] == KNOB, CUDNN_STATUS_BAD_PARAM);
      d->state.knob = find(choice, CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE)->int64[0];
      REQUIRE(d->state.knob % 2 != 1, CUDNN_STATUS_BAD_PARAM);
      return CUDNN_STATUS_SUCCESS;
    }
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
      TRY(inherit(d, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG));
      TRY(injected("plan", d->state.engine));
      REQUIRE(linked(d, CUDNN_ATTR_EXECUTION_PLAN_HANDLE) || linked(d, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP),
              CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH);
      REQUIRE(takes_types(d->state.graph), CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE);
      REQUIRE(d->state.engine != 4 || !memcmp(p->geometry.before, p->geometry.after, sizeof p->geometry.after),
              CUDNN_STATUS_NOT_SUPPORTED_PADDING);
      return CUDNN_STATUS_SUCCESS;
    default: return CUDNN_STATUS_SUCCESS;
  }
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  TRY(finalize(descriptor));
  ((Descriptor *)descriptor)->finalized = true;
  return CUDNN_STATUS_SUCCESS;
}

static size_t workspace_bytes(const Descriptor *plan) {
  return plan->state.engine ? scratch_bytes(&plan->state.problem) + 16 * labs(plan->state.knob) : 0;
}

static Attribute answer(const Descriptor *d, cudnnBackendAttributeName_t name) {
  int64_t engine = d->state.engine;
#define INT64(value) (Attribute){name, CUDNN_TYPE_INT64, 1, .int64 = {value}}
#define LINKS(count) (Attribute){name, CUDNN_TYPE_BACKEND_DESCRIPTOR, count}
#define NOTES(count, ...) (Attribute){name, CUDNN_TYPE_NUMERICAL_NOTE, count, .int32 = {__VA_ARGS__}}
  switch (name) {
    case CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT: return INT64(ENGINES);
    case CUDNN_ATTR_ENGINE_GLOBAL_INDEX: return INT64(engine);
    case CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE:
    case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE: return INT64(workspace_bytes(d));
    case CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE: return INT64(d->state.knob);
    case CUDNN_ATTR_KNOB_INFO_MINIMUM_VALUE: return INT64(0);
    case CUDNN_ATTR_KNOB_INFO_MAXIMUM_VALUE: return INT64(9);
    case CUDNN_ATTR_KNOB_INFO_STRIDE: return INT64(1);
    case CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE:
    case CUDNN_ATTR_KNOB_INFO_TYPE: return (Attribute){name, CUDNN_TYPE_KNOB_TYPE, 1, .int32 = {KNOB}};
    case CUDNN_ATTR_ENGINEHEUR_RESULTS: return LINKS(2);
    case CUDNN_ATTR_ENGINECFG_ENGINE: return LINKS(1);
    case CUDNN_ATTR_ENGINECFG_KNOB_CHOICES:
    case CUDNN_ATTR_ENGINE_KNOB_INFO: return LINKS(engine == 1);
    case CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE:
      return (Attribute){name, CUDNN_TYPE_BEHAVIOR_NOTE, fault("compiles_at_run_time", engine),
                         .int32 = {CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION}};
    case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
      if (fault("unknown_note", engine)) return NOTES(1, 99);
      if (engine == 4) return NOTES(1, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
      if (d->state.problem.tensor[X].type != CUDNN_DATA_FLOAT && engine) engine = 1;
      return NOTES(engine, CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS);
    case CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION: {
#define DESCRIPTION "{\"deviceName\": \"stand-in\"}"
      return (Attribute){name, CUDNN_TYPE_CHAR, sizeof DESCRIPTION, .bytes = DESCRIPTION};
    }
    default: return (Attribute){0};
  }
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t *count, void *values) {
  const Descriptor *d = descriptor;
  REQUIRE(d->finalized, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
  Attribute a = answer(d, name);
  REQUIRE(a.name == name && a.type == type, CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE);
  *count = values && room < a.count ? room : a.count;
  if (values && type != CUDNN_TYPE_BACKEND_DESCRIPTOR) memcpy(values, a.bytes, *count * width(type));
  for (int i = 0; values && type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < *count; i++) {
    Descriptor *child = ((Descriptor **)values)[i];
    child->state = d->state, child->finalized = true;
    if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) child->state.engine = 1, child->state.knob = i ? -1 : 2;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
  const Descriptor *plan = executionPlan, *pack = variantPack;
  REQUIRE(handle && plan->finalized && pack->finalized, CUDNN_STATUS_BAD_PARAM);
  int engine = plan->state.engine;
  TRY(injected(__func__, engine));
  Launch launch = {{0}, linked(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE), workspace_bytes(plan),
                   plan->state.alpha, plan->state.beta, engine,
                   engine == 1 ? TF32 : engine == 2 ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT};
  return run_graph(plan->state.graph, pack, launch);
}
