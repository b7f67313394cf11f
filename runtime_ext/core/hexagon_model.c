/* A network on the DSP: one handle on its skel, its constants sent once, one call for each run. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "hexagon.h"
#include "hexagon_plan.h"

/* The driver copies a call's buffers to contiguous memory, so constants go in pieces. */
#define PIECE_BYTES (4u << 20)
#define TICKS_PER_US 19.2

typedef struct network {
  const tq_dsp* dsp;
  tq_hexagon_sections sections;
  uint64_t handle;
  struct network* next_open;
  bool open;
  tq_reply* reply; /* With room for a profile. */
  uint32_t threads;
  bool power_voted;
  struct {
    uint32_t calls, vtcm_bytes;
    uint64_t nanoseconds, cycles, ticks, longest_thread_packets;
  } last;
} network;

/* A process has one PD, which ends with its last handle. */
static network* open_networks;

static void close_skel(network* self) {
  if (!self->open) return;
  network** link = &open_networks;
  while (*link != self) link = &(*link)->next_open;
  *link = self->next_open;
  self->open = false;
  tq_trace("remote_handle64_close");
  self->dsp->rpc.close(self->handle);
}

/* After a crash, a new PD can start only when every handle of the old one is closed. */
static tq_status fail_call(const network* self, const char* doing, int code, tq_error* error) {
  tq_fastrpc_fail(&self->dsp->rpc, doing, code, error);
  while (tq_fastrpc_is_crash(code) && open_networks) close_skel(open_networks);
  return TQ_FAILED;
}

static tq_status check_reply(tq_reply* reply, tq_error* error) {
  switch (reply->status) {
    case TQ_DSP_OK:
      return TQ_OK;
    case TQ_DSP_NO_MEMORY:
      return tq_fail(error, TQ_FAILED,
                     "the DSP has no room for the model's weights and activations. Free other "
                     "models, or use a smaller input.");
    case TQ_DSP_NO_THREADS:
      return tq_fail(error, TQ_FAILED, "the DSP cannot start more threads. Free other models.");
    case TQ_DSP_NO_HVX:
      return tq_fail(error, TQ_FAILED,
                     "the DSP refused an HVX unit in 128-byte mode. Close its other clients.");
    case TQ_DSP_NO_KERNEL:
      return tq_artifact_damaged(error, "plan");
    case TQ_DSP_GUARD_CHANGED:
      return tq_fail(error, TQ_FAILED,
                     "step %u changed the guard bytes %s its buffer %d (its arguments come first, "
                     "then each thread's scratch). Its schedule writes out of bounds.",
                     reply->step, reply->detail % 2 ? "after" : "before", reply->detail / 2);
    default:
      reply->message[sizeof reply->message - 1] = 0;
      return tq_fail(error, TQ_FAILED, "step %u failed on the DSP with status %d%s%s", reply->step,
                     reply->detail, *reply->message ? ": " : "", reply->message);
  }
}

static tq_remote_arg buffer_arg(const void* data, size_t size) {
  return (tq_remote_arg){.buffer = {(void*)data, size}};
}

static tq_status invoke(network* self, const char* doing, uint32_t scalars, tq_remote_arg* args,
                        tq_error* error) {
  self->last.calls++;
  tq_trace("remote_handle64_invoke");
  int code = self->dsp->rpc.invoke(self->handle, scalars, args);
  return code ? fail_call(self, doing, code, error) : check_reply(self->reply, error);
}

static tq_status send_pair(network* self, uint32_t method, tq_remote_arg first,
                           tq_remote_arg second, tq_error* error) {
  tq_remote_arg args[] = {first, second, buffer_arg(self->reply, sizeof(tq_reply))};
  return invoke(self, "loading the model", TQ_SCALARS(method, 2, 1), args, error);
}

static bool holds(const char* path, tq_bytes bytes) {
  size_t size;
  void* found = tq_read_file(path, &size);
  bool same = found && size == bytes.size && !memcmp(found, bytes.data, size);
  free(found);
  return same;
}

/* The DSP remembers skels by name, so the name holds a hash. A skel that was shipped in the folder
 * is used as it is; otherwise this process writes its own, for as long as opening takes. */
static tq_status open_skel(network* self, tq_error* error) {
  const tq_dsp* dsp = self->dsp;
  tq_bytes skel = self->sections.skel;
  if (!open_networks) TQ_TRY(tq_fastrpc_prepare(&dsp->rpc, error));
  unsigned long long hash = tq_hash(skel.data, skel.size);
  char path[TQ_PATH_BYTES], uri[160];
  snprintf(path, sizeof path, "%s/libtq_%016llx_skel.so", dsp->skel_folder, hash);
  bool shipped = holds(path, skel);
  if (!shipped) {
    snprintf(path, sizeof path, "%s/libtq_%016llx_%d_skel.so", dsp->skel_folder, hash, getpid());
    if (!tq_write_file(path, skel.data, skel.size)) {
      return tq_fail(error, TQ_FAILED, "cannot write the DSP's code to %s: %s. Use another folder.",
                     dsp->skel_folder, strerror(errno));
    }
  }
  snprintf(uri, sizeof uri, "file:///%s?tq_skel_handle_invoke&_modver=1.0&_dom=cdsp",
           strrchr(path, '/') + 1);
  tq_trace("remote_handle64_open");
  int code = dsp->rpc.open(uri, &self->handle);
  if (!shipped) unlink(path);
  if (code) {
    char doing[2 * TQ_PATH_BYTES];
    snprintf(doing, sizeof doing, "opening %.64s on the DSP, with the search path '%s',",
             strrchr(path, '/') + 1, getenv("DSP_LIBRARY_PATH"));
    return fail_call(self, doing, code, error);
  }
  self->open = true;
  self->next_open = open_networks;
  open_networks = self;
  return TQ_OK;
}

static tq_status send_model(network* self, tq_power power, tq_error* error) {
  const char* guard = getenv("TVM_QCOM_GUARD");
  tq_setup setup = {power, self->dsp->hvx_units, self->dsp->vtcm_bytes,
                    guard && !strcmp(guard, "1")};
  tq_bytes plan = self->sections.plan, constants = self->sections.constants;
  TQ_TRY(send_pair(self, TQ_METHOD_LOAD, buffer_arg(&setup, sizeof setup),
                   buffer_arg(plan.data, plan.size), error));
  self->threads = self->reply->threads;
  self->power_voted = self->reply->power_voted;
  for (uint32_t offset = 0; offset < constants.size; offset += PIECE_BYTES) {
    size_t size = constants.size - offset < PIECE_BYTES ? constants.size - offset : PIECE_BYTES;
    TQ_TRY(send_pair(self, TQ_METHOD_CONSTANTS, buffer_arg(&offset, sizeof offset),
                     buffer_arg(constants.data + offset, size), error));
  }
  return TQ_OK;
}

static tq_status start(tq_model* model, tq_error* error) {
  TQ_TRY(open_skel(model->state, error));
  tq_status status = send_model(model->state, model->device->options.power, error);
  if (status) close_skel(model->state);
  return status;
}

static size_t reply_bytes(const network* self, bool profiled) {
  return sizeof(tq_reply) + (profiled ? self->sections.step_count * sizeof(tq_timing) : 0);
}

tq_status tq_hexagon_load(tq_model* model, tq_error* error) {
  network* self = model->state = calloc(1, sizeof *self);
  if (!self) return tq_out_of_memory(error);
  self->dsp = model->device->state;
  TQ_TRY(tq_hexagon_read(&model->artifact, &self->sections, error));
  uint32_t version = self->dsp->version;
  if (version && model->artifact.version > version) {
    return tq_fail(error, TQ_BAD_INPUT,
                   "the artifact is for Hexagon v%u, and this DSP is v%u. Compile the model for "
                   "the target hexagon-v%u.",
                   model->artifact.version, version, version);
  }
  self->reply = calloc(1, reply_bytes(self, true));
  if (!self->reply) return tq_out_of_memory(error);
  TQ_TRY(start(model, error));
  self->last.calls = 0;
  return TQ_OK;
}

void tq_hexagon_unload(tq_model* model) {
  network* self = model->state;
  close_skel(self);
  free(self->reply);
  free(self);
}

static void add_profile(const network* self, const char* unit, tq_text* json) {
  tq_text_add(json, "[");
  for (uint32_t i = 0; i < self->sections.step_count; i++) {
    tq_timing timing = self->reply->profile[i];
    tq_text_add(json, "%s{\"%s\":%llu,\"longest_thread_%s\":%llu}", i ? "," : "", unit,
                (unsigned long long)timing.busy, unit, (unsigned long long)timing.elapsed);
  }
  tq_text_add(json, "]");
}

tq_status tq_hexagon_run(tq_model* model, tq_buffer* const* ports, tq_text* profile,
                         tq_error* error) {
  network* self = model->state;
  memset(&self->last, 0, sizeof self->last);
  model->packets = 0;
  if (!self->open) TQ_TRY(start(model, error));

  size_t ins = model->artifact.input_count, outs = model->artifact.output_count;
  tq_remote_arg args[2 * TQ_MAX_BUFFERS];
  args[ins] = buffer_arg(self->reply, reply_bytes(self, profile));
  for (size_t i = 0; i < ins + outs; i++) {
    size_t size = TQ_WITH_MARGINS(model->artifact.ports[i].bytes);
    args[i + (i >= ins)] = buffer_arg(ports[i]->handle, size);
  }
  uint64_t started = tq_nanoseconds();
  TQ_TRY(invoke(self, "running the model", TQ_SCALARS(TQ_METHOD_RUN, ins, outs + 1), args, error));
  self->last.nanoseconds = tq_nanoseconds() - started;
  self->last.cycles = self->reply->cycles;
  self->last.ticks = self->reply->ticks;
  self->last.vtcm_bytes = self->reply->vtcm_bytes;
  if (model->device->emulated) {
    const tq_standin_report* report = self->dsp->rpc.standin_report();
    model->packets = report->packets;
    self->last.longest_thread_packets = report->longest_thread_packets;
  }
  if (profile) add_profile(self, model->device->emulated ? "packets" : "cycles", profile);
  return TQ_OK;
}

void tq_hexagon_stats(const tq_model* model, tq_text* json) {
  const network* self = model->state;
  tq_text_add(json, ",\"calls\":%u,\"threads\":%u,\"vtcm_bytes_used\":%u,\"power_voted\":%s",
              self->last.calls, self->threads, self->last.vtcm_bytes,
              self->power_voted ? "true" : "false");
  if (model->device->emulated) {
    tq_text_add(json, ",\"packets\":%llu,\"longest_thread_packets\":%llu",
                (unsigned long long)model->packets,
                (unsigned long long)self->last.longest_thread_packets);
  } else {
    tq_text_add(json, ",\"cycles\":%llu,\"dsp_nanoseconds\":%llu,\"call_nanoseconds\":%llu",
                (unsigned long long)self->last.cycles,
                (unsigned long long)((double)self->last.ticks * 1000 / TICKS_PER_US),
                (unsigned long long)self->last.nanoseconds);
  }
}
