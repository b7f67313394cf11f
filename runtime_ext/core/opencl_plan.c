#include "opencl_plan.h"

#include <stdlib.h>

#include "lz4.h"
#include "support.h"

static const uint32_t kLargestGroupSide = 1 << 16;

/* Opens the section `programs`, or what `programs.lz4` expands to. */
static tq_status open_programs(const tq_artifact* artifact, tq_opencl_plan* plan,
                               tq_reader* programs, tq_error* error) {
  *programs = tq_artifact_section(artifact, "programs");
  tq_reader packed = tq_artifact_section(artifact, "programs.lz4");
  if (artifact->format < 2 || packed.failed) return TQ_OK;
  uint32_t size = tq_read_word(&packed);
  if (!size || size > (uint64_t)packed.rest.size * TQ_LZ4_MOST_GROWTH) {
    return tq_artifact_damaged(error, "programs");
  }
  plan->expanded = malloc(size);
  if (!plan->expanded) return tq_out_of_memory(error);
  *programs = (tq_reader){{plan->expanded, size}, false};
  return tq_lz4_expand(packed.rest, plan->expanded, size) ? TQ_OK
                                                          : tq_artifact_damaged(error, "programs");
}

static tq_status read_sources(tq_reader reader, tq_opencl_plan* plan, tq_error* error) {
  plan->source_count = tq_read_count(&reader, 8);
  plan->sources = calloc(plan->source_count + 1, sizeof *plan->sources);
  if (!plan->sources) return tq_out_of_memory(error);
  for (uint32_t i = 0; i < plan->source_count; i++) plan->sources[i] = tq_read_string(&reader);
  return reader.failed ? tq_artifact_damaged(error, "programs") : TQ_OK;
}

static bool read_memory(tq_reader* reader, tq_opencl_memory* memory) {
  static const uint64_t kItemBytes[] = {1, 16, 8, 4, 4, 4, 4, 8, 16};
  memory->kind = tq_read_word(reader);
  memory->width = tq_read_word(reader);
  memory->height = tq_read_word(reader);
  tq_bytes data = tq_read_blob(reader);
  uint64_t items = (uint64_t)memory->width * memory->height;
  if (memory->kind >= TQ_COUNT(kItemBytes) || !items) return false;
  if (items > UINT32_MAX / kItemBytes[memory->kind]) return false;
  memory->size = (size_t)(items * kItemBytes[memory->kind]);
  memory->data = data.size ? data.data : NULL;
  bool is_in_words = tq_is_in_words(memory->kind);
  bool is_weights = is_in_words || memory->kind == TQ_INT8_TEXELS ||
                    memory->kind == TQ_UINT8_TEXELS || memory->kind == TQ_UINT32_TEXELS;
  if (is_in_words && memory->width % 4) return false;
  return data.size ? data.size == memory->size && memory->kind != TQ_LEVELS : !is_weights;
}

static tq_status read_memories(tq_reader reader, tq_opencl_plan* plan, tq_error* error) {
  plan->memory_count = tq_read_count(&reader, 20);
  plan->memories = calloc(plan->memory_count + 1, sizeof *plan->memories);
  if (!plan->memories) return tq_out_of_memory(error);
  for (uint32_t i = 0; i < plan->memory_count; i++) {
    reader.failed |= !read_memory(&reader, &plan->memories[i]);
  }
  return reader.failed ? tq_artifact_damaged(error, "memories") : TQ_OK;
}

static bool arg_fits(const tq_artifact* artifact, const tq_entry* entry, const tq_opencl_plan* plan,
                     tq_opencl_arg arg) {
  if (arg.space == TQ_ARG_MEMORY) return arg.value < plan->memory_count;
  if (arg.space == TQ_ARG_PORT) return arg.value < tq_port_count(entry);
  if (arg.space == TQ_ARG_FAULT) return arg.value < artifact->fault_count;
  return arg.space == TQ_ARG_SCALAR;
}

static bool is_sound(const tq_artifact* artifact, const tq_entry* entry, const tq_opencl_plan* plan,
                     const tq_opencl_step* step) {
  bool sound = step->program < plan->source_count;
  for (size_t i = 0; i < 3; i++) {
    sound = sound && step->items[i] <= INT32_MAX && step->group[i] &&
            step->group[i] <= kLargestGroupSide &&
            !(step->fixed && step->items[i] % step->group[i]);
  }
  for (uint32_t i = 0; i < step->arg_count; i++) {
    sound &= arg_fits(artifact, entry, plan, step->args[i]);
  }
  return sound;
}

/* Reads how many steps each entry has, and checks each step against its entry's ports. */
static bool divide_steps(tq_reader* reader, const tq_artifact* artifact, tq_opencl_plan* plan) {
  bool is_stated = artifact->format >= 2;
  if (is_stated && tq_read_word(reader) != artifact->entry_count) return false;
  uint32_t step = 0;
  for (uint32_t entry = 0; entry < artifact->entry_count; entry++) {
    uint32_t count = is_stated ? tq_read_word(reader) : plan->step_count;
    if (reader->failed || count > plan->step_count - step) return false;
    plan->first_steps[entry + 1] = step + count;
    for (; step < plan->first_steps[entry + 1]; step++) {
      if (!is_sound(artifact, &artifact->entries[entry], plan, &plan->steps[step])) return false;
    }
  }
  return step == plan->step_count;
}

static tq_status read_steps(const tq_artifact* artifact, tq_opencl_plan* plan, tq_error* error) {
  tq_reader reader = tq_artifact_section(artifact, "plan");
  plan->step_count = tq_read_count(&reader, 36);
  plan->steps = calloc(plan->step_count + 1, sizeof *plan->steps);
  plan->first_steps = calloc(artifact->entry_count + 1, sizeof *plan->first_steps);
  if (!plan->steps || !plan->first_steps) return tq_out_of_memory(error);
  for (uint32_t i = 0; i < plan->step_count && !reader.failed; i++) {
    tq_opencl_step* step = &plan->steps[i];
    step->program = tq_read_word(&reader);
    tq_read(&reader, step->items, sizeof step->items);
    tq_read(&reader, step->group, sizeof step->group);
    step->fixed = tq_read_word(&reader);
    step->arg_count = tq_read_count(&reader, sizeof *step->args);
    step->args = calloc(step->arg_count + 1, sizeof *step->args);
    if (!step->args) return tq_out_of_memory(error);
    tq_read(&reader, step->args, step->arg_count * sizeof *step->args);
  }
  return divide_steps(&reader, artifact, plan) ? TQ_OK : tq_artifact_damaged(error, "plan");
}

/* Each state is in a memory of bytes that is no constant. */
static tq_status check_states(const tq_artifact* artifact, const tq_opencl_plan* plan,
                              tq_error* error) {
  for (uint32_t i = 0; i < artifact->state_count; i++) {
    const tq_state* state = &artifact->states[i];
    const tq_opencl_memory* memory =
        state->place < plan->memory_count ? &plan->memories[state->place] : NULL;
    if (!memory || memory->kind != TQ_BYTES || memory->data || memory->size < state->bytes) {
      return tq_artifact_damaged(error, "list of states");
    }
  }
  return TQ_OK;
}

tq_status tq_opencl_plan_read(const tq_artifact* artifact, tq_opencl_plan* plan, tq_error* error) {
  tq_reader binaries = tq_artifact_section(artifact, "binaries");
  if (!binaries.failed) plan->binaries = binaries.rest;
  tq_reader programs;
  TQ_TRY(open_programs(artifact, plan, &programs, error));
  TQ_TRY(read_sources(programs, plan, error));
  TQ_TRY(read_memories(tq_artifact_section(artifact, "memories"), plan, error));
  TQ_TRY(check_states(artifact, plan, error));
  return read_steps(artifact, plan, error);
}

void tq_opencl_plan_free(tq_opencl_plan* plan) {
  for (uint32_t i = 0; plan->steps && i < plan->step_count; i++) free(plan->steps[i].args);
  free(plan->steps);
  free(plan->first_steps);
  free(plan->memories);
  free(plan->sources);
  free(plan->expanded);
}
