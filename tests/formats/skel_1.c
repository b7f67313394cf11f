/* A skel of artifact format 1, with every number written out, as one in a user's file has them.
 * It shares no header with the runtime. Whatever its plan, it computes y = x + constants. */
#include <stdint.h>

enum { WORDS = 32, MARGIN = 8192, PORT_BYTES = 4 * WORDS + 2 * MARGIN, REPLY_BYTES = 248 };
enum { OPEN, CLOSE, LOAD, CONSTANTS, RUN };
enum { STATUS, STEP, DETAIL, THREADS, VTCM_BYTES, POWER_VOTED, CYCLES, TICKS = 8, MESSAGE = 10 };
enum { PROFILE = REPLY_BYTES / 4, BAD_CALL = 0x0E };

typedef struct {
  uint32_t* words;
  uint32_t size;
} buffer;

/* What such skels import, so that the emulator must go on offering it. */
__asm__(
    ".data\n.word __wrap_malloc, __wrap_free, qurt_thread_create, qurt_thread_join\n"
    ".word qurt_thread_exit, qurt_sem_init_val, qurt_sem_destroy, qurt_sem_down, qurt_sem_add\n"
    ".word qurt_hvx_lock, qurt_hvx_unlock, qurt_hvx_get_units, HAP_power_set\n"
    ".word HAP_perf_get_pcycles, compute_resource_attr_init, compute_resource_acquire\n"
    ".word compute_resource_attr_set_vtcm_param, compute_resource_attr_get_vtcm_ptr\n"
    ".word compute_resource_release\n.text");

static uint32_t setup[4], constants[WORDS];

static int load(const buffer* args) {
  const uint32_t* plan = args[1].words;
  if (args[0].size < sizeof setup || args[1].size != 4 * (5 + 5 * plan[3] + 3 * plan[4])) {
    return BAD_CALL;
  }
  for (int i = 0; i < 4; i++) setup[i] = args[0].words[i];
  args[2].words[THREADS] = 3;
  args[2].words[POWER_VOTED] = 1;
  return 0;
}

static int take_constants(const buffer* args) {
  uint32_t first = args[0].words[0] / 4;
  for (uint32_t i = 0; i < args[1].size / 4; i++) constants[first + i] = args[1].words[i];
  return 0;
}

/* x[0] is the status to reply with, and the setup is added to the last four words of y. */
static int run(const buffer* args) {
  volatile char stack[250 << 10];
  stack[0] = 0;
  if (args[0].size != PORT_BYTES || args[2].size != PORT_BYTES) return BAD_CALL;
  uint32_t *x = args[0].words + MARGIN / 4, *y = args[2].words + MARGIN / 4, *reply = args[1].words;
  for (int i = 0; i < WORDS; i++) y[i] = x[i] + constants[i];
  for (int i = 0; i < 4; i++) y[WORDS - 4 + i] += setup[i];
  reply[STATUS] = x[0];
  reply[STEP] = 6;
  reply[DETAIL] = 5;
  reply[VTCM_BYTES] = 4096;
  reply[MESSAGE] = 'o' | 'w' << 8;
  if (args[1].size == REPLY_BYTES) return stack[0];
  if (args[1].size != REPLY_BYTES + 16) return BAD_CALL;
  uint64_t* timing = (uint64_t*)(reply + PROFILE);
  timing[0] = 70;
  timing[1] = 110;
  return 0;
}

int tq_skel_handle_invoke(uint64_t handle, uint32_t scalars, buffer* args) {
  uint32_t method = scalars >> 24, ins = scalars >> 16 & 255, outs = scalars >> 8 & 255;
  if (method == OPEN || method == CLOSE) return 0;
  if (method == RUN) return ins == 1 && outs == 2 ? run(args) : BAD_CALL;
  if (method > RUN || ins != 2 || outs != 1 || args[2].size < REPLY_BYTES) return BAD_CALL;
  args[2].words[STATUS] = 0;
  return method == LOAD ? load(args) : take_constants(args);
}
