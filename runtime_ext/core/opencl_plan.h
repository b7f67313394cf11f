/* The sections that tvm_qcom/artifact/adreno.py writes, read and checked with no device. */
#ifndef TQ_OPENCL_PLAN_H_
#define TQ_OPENCL_PLAN_H_

#include "artifact.h"

typedef enum {
  TQ_BYTES,
  TQ_FLOAT_TEXELS,
  TQ_HALF_TEXELS,
  /* Weights, which kernels read as fractions. */
  TQ_INT8_TEXELS,
  TQ_UINT8_TEXELS,
  /* The same, but a device with dot products reads four texels at once, as four words. */
  TQ_INT8_WORDS,
  TQ_UINT8_WORDS,
  /* An 8-bit tensor: a word to a texel on a device with dot products, else four halves. */
  TQ_LEVELS,
  /* Four words to a texel, on every device: the packed codes of block-quantized weights. */
  TQ_UINT32_TEXELS,
} tq_memory_kind;

static inline bool tq_is_in_words(uint32_t kind) {
  return kind == TQ_INT8_WORDS || kind == TQ_UINT8_WORDS;
}

typedef enum { TQ_ARG_MEMORY, TQ_ARG_PORT, TQ_ARG_SCALAR, TQ_ARG_FAULT } tq_opencl_space;

typedef struct {
  uint32_t kind, width, height;
  size_t size;
  const uint8_t* data; /* NULL unless it is a constant. */
} tq_opencl_memory;

typedef struct {
  uint32_t space, value;
} tq_opencl_arg;

typedef struct {
  uint32_t program, items[3], group[3];
  bool fixed; /* The kernel is only right with this work-group. */
  uint32_t arg_count;
  tq_opencl_arg* args;
} tq_opencl_step;

/* Points into the artifact's bytes. */
typedef struct {
  uint32_t source_count, memory_count, step_count;
  const char** sources;
  tq_opencl_memory* memories;
  tq_opencl_step* steps;
  uint32_t* first_steps; /* Of each entry, and then `step_count`. */
  tq_bytes binaries;
  uint8_t* expanded; /* Holds the sources, if the artifact has them compressed. */
} tq_opencl_plan;

/* `plan` starts as all zeros, and is to be freed after a failure too. */
tq_status tq_opencl_plan_read(const tq_artifact* artifact, tq_opencl_plan* plan, tq_error* error);
void tq_opencl_plan_free(tq_opencl_plan* plan);

#endif /* TQ_OPENCL_PLAN_H_ */
