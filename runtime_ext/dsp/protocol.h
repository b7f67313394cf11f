/* The calls between the core and the skel. The skel is inside the artifact, so all of this is
 * part of the artifact format: a change needs a new version of that, and the core must go on
 * speaking the old ones. */
#ifndef TQ_PROTOCOL_H_
#define TQ_PROTOCOL_H_

#include <stddef.h>
#include <stdint.h>

#define TQ_ALIGNMENT 128u
#define TQ_ALIGN(size) (((size) + TQ_ALIGNMENT - 1) / TQ_ALIGNMENT * TQ_ALIGNMENT)
/* Kernels may read this far before and after a buffer, so every block has such margins. */
#define TQ_MARGIN 8192u
#define TQ_WITH_MARGINS(size) (TQ_ALIGN(size) + 2 * TQ_MARGIN)
#define TQ_GUARD_BYTES 256u
#define TQ_STACK_BYTES (256 * 1024)
#define TQ_MAX_THREADS 8

/* FastRPC's argument, and the word that describes a call. */
typedef union {
  struct {
    void* data;
    size_t size;
  } buffer;
  uint64_t handle;
} tq_remote_arg;

#define TQ_SCALARS(method, ins, outs) ((uint32_t)((method) << 24 | (ins) << 16 | (outs) << 8))
#define TQ_METHOD(scalars) ((scalars) >> 24 & 31)
#define TQ_INS(scalars) ((scalars) >> 16 & 255)
#define TQ_OUTS(scalars) ((scalars) >> 8 & 255)
#define TQ_MAX_BUFFERS 255

/* After open and close, the first buffer out is always a tq_reply. */
enum {
  TQ_METHOD_OPEN,
  TQ_METHOD_CLOSE,
  TQ_METHOD_LOAD,      /* In: a tq_setup, the plan. */
  TQ_METHOD_CONSTANTS, /* In: an offset, the bytes to put there. */
  TQ_METHOD_RUN,       /* In: the inputs. Out: the outputs. Both with margins. */
};

typedef struct {
  uint32_t power; /* A tq_power. */
  uint32_t hvx_units, vtcm_bytes, guarded;
} tq_setup;

/* The plan is a tq_plan, its steps, then all their arguments in order. */
typedef struct {
  uint32_t arena_bytes, constant_bytes, guarded, step_count, arg_count;
} tq_plan;

typedef struct {
  uint32_t kernel, tasks, arg_count, scratch_bytes, vtcm;
} tq_step;

enum { TQ_ARENA, TQ_CONSTANT, TQ_INPUT, TQ_OUTPUT };

typedef struct {
  uint32_t space, where, bytes;
} tq_arg;

enum {
  TQ_DSP_OK,
  TQ_DSP_NO_MEMORY,
  TQ_DSP_NO_THREADS,
  TQ_DSP_NO_HVX,
  TQ_DSP_NO_KERNEL,
  TQ_DSP_KERNEL_FAILED, /* `detail` is what it returned. */
  TQ_DSP_GUARD_CHANGED, /* `detail` is 2 * argument, plus 1 if past its end. Scratch comes last. */
};

typedef struct {
  uint64_t elapsed, busy; /* Cycles from start to end, and summed over threads. */
} tq_timing;

typedef struct {
  uint32_t status, step;
  int32_t detail;
  uint32_t threads, vtcm_bytes, power_voted;
  uint64_t cycles, ticks; /* A tick is 1/19.2 us. */
  char message[208];
  tq_timing profile[]; /* A run fills in one for each step, if the buffer has room. */
} tq_reply;

#endif /* TQ_PROTOCOL_H_ */
