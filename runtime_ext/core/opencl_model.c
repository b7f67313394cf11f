/* An artifact on an OpenCL device. Loading does everything but enqueue the kernels. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "opencl.h"
#include "opencl_plan.h"

typedef struct {
  tq_cl_id id;
  bool image;
} memory;

/* One source, built for the arguments that turned out to be images. */
typedef struct {
  uint32_t source, images;
  tq_opencl_program program;
} variant;

typedef struct {
  tq_opencl_kernel kernel;
  size_t items[3], group[3];
  tq_cl_id event;
} launch;

typedef struct {
  tq_opencl* opencl;
  tq_opencl_plan plan;
  memory* memories;
  variant* variants;
  uint32_t variant_count;
  launch* launches;
  tq_opencl_faults faults;
  tq_cl_id timed_queue;
  uint64_t nanoseconds;
} network;

static tq_cl_image_format image_format(uint32_t kind, bool dots) {
  if (dots && tq_is_in_words(kind)) return (tq_cl_image_format){TQ_CL_RGBA, TQ_CL_UNSIGNED_INT32};
  if (dots && kind == TQ_LEVELS) return (tq_cl_image_format){TQ_CL_R, TQ_CL_UNSIGNED_INT32};
  static const uint32_t kTypes[] = {
      [TQ_FLOAT_TEXELS] = TQ_CL_FLOAT,     [TQ_HALF_TEXELS] = TQ_CL_HALF_FLOAT,
      [TQ_INT8_TEXELS] = TQ_CL_SNORM_INT8, [TQ_UINT8_TEXELS] = TQ_CL_UNORM_INT8,
      [TQ_INT8_WORDS] = TQ_CL_SNORM_INT8,  [TQ_UINT8_WORDS] = TQ_CL_UNORM_INT8,
      [TQ_LEVELS] = TQ_CL_HALF_FLOAT,      [TQ_UINT32_TEXELS] = TQ_CL_UNSIGNED_INT32,
  };
  return (tq_cl_image_format){TQ_CL_RGBA, kTypes[kind]};
}

/* NULL if the device has no such image, for whatever reason. */
static tq_cl_id create_image(tq_opencl* opencl, const tq_opencl_memory* wanted, const void* data) {
  tq_cl_image_format format = image_format(wanted->kind, opencl->dots);
  bool has_four_words = opencl->dots && tq_is_in_words(wanted->kind);
  size_t width = has_four_words ? wanted->width / 4 : wanted->width;
  if (width > opencl->max_image[0] || wanted->height > opencl->max_image[1]) return NULL;
  tq_cl_image_desc shape = {
      .type = TQ_CL_MEM_OBJECT_IMAGE2D, .width = width, .height = wanted->height};
  uint64_t access = wanted->data ? TQ_CL_MEM_READ_ONLY : TQ_CL_MEM_READ_WRITE;
  int32_t code;
  tq_cl_id image = opencl->cl.CreateImage(opencl->context, access | TQ_CL_MEM_COPY_HOST_PTR,
                                          &format, &shape, data, &code);
  return code ? NULL : image;
}

static tq_status create_memory(tq_opencl* opencl, const tq_opencl_memory* wanted, memory* made,
                               tq_error* error) {
  if (wanted->kind == TQ_BYTES || wanted->size > opencl->max_allocation) {
    return tq_opencl_buffer(opencl, wanted->size, wanted->data, &made->id, error);
  }
  void* zeros = wanted->data ? NULL : calloc(wanted->size, 1);
  const void* data = wanted->data ? wanted->data : zeros;
  if (!data) return tq_out_of_memory(error);
  made->id = create_image(opencl, wanted, data);
  made->image = made->id;
  tq_status status =
      made->image ? TQ_OK : tq_opencl_buffer(opencl, wanted->size, data, &made->id, error);
  free(zeros);
  return status;
}

/* Only programs that test DOTS get these, since options are part of a stored binary's key.
 * Khronos's functions are a feature of OpenCL C 3.0, and a driver's default is 1.2. */
static const char* dot_options(const tq_opencl* opencl, const char* source) {
  if (!opencl->dots || !strstr(source, "DOTS")) return "";
  if (opencl->dots == TQ_QCOM_DOTS) return " -DDOTS=2";
  return strncmp(opencl->version, "OpenCL 3", 8) ? " -DDOTS=1" : " -DDOTS=1 -cl-std=CL3.0";
}

static tq_status find_program(network* net, const tq_opencl_step* step,
                              const tq_opencl_program** program, tq_error* error) {
  uint32_t images = 0;
  for (uint32_t i = 0; i < step->arg_count && i < 32; i++) {
    tq_opencl_arg arg = step->args[i];
    if (arg.space == TQ_ARG_MEMORY && net->memories[arg.value].image) images |= 1u << i;
  }
  variant* found = net->variants;
  for (; found < net->variants + net->variant_count; found++) {
    *program = &found->program;
    if (found->source == step->program && found->images == images) return TQ_OK;
  }
  net->variant_count++;
  *found = (variant){.source = step->program, .images = images};
  *program = &found->program;
  const char* rounding = " -cl-fp32-correctly-rounded-divide-sqrt -DROUNDS_DIVISION=1";
  const char* source = net->plan.sources[step->program];
  char options[160];
  snprintf(options, sizeof options, "-cl-mad-enable -DHALVES=%d -DIMAGES=%uu%s%s",
           net->opencl->fp16, (unsigned)images, net->opencl->rounds_division ? rounding : "",
           dot_options(net->opencl, source));
  return tq_opencl_build(net->opencl, source, options, net->plan.binaries, &found->program, error);
}

/* Halves the work-group until it fits, and pads the grid to whole groups. */
static tq_status fit(const tq_opencl* opencl, const tq_opencl_step* step, launch* made,
                     tq_error* error) {
  size_t* group = made->group;
  for (size_t i = 0; i < 3; i++) {
    bool cut = !step->fixed && step->group[i] > opencl->max_items[i];
    group[i] = cut ? opencl->max_items[i] : step->group[i];
  }
  while (!step->fixed && tq_opencl_check_group(opencl, &made->kernel, group, NULL)) {
    size_t longest = 2;
    for (size_t i = 2; i--;) longest = group[i] > group[longest] ? i : longest;
    if (group[longest] == 1) break;
    group[longest] /= 2;
  }
  for (size_t i = 0; i < 3; i++) {
    made->items[i] = (step->items[i] + group[i] - 1) / group[i] * group[i];
  }
  return tq_opencl_check_group(opencl, &made->kernel, group, error);
}

/* Sets the arguments that are ports, or with `ports` NULL, all the others. */
static tq_status set_args(network* net, uint32_t index, tq_buffer* const* ports, tq_error* error) {
  const tq_opencl_step* step = &net->plan.steps[index];
  for (uint32_t i = 0; i < step->arg_count; i++) {
    const tq_opencl_arg* arg = &step->args[i];
    if ((arg->space == TQ_ARG_PORT) != (ports != NULL)) continue;
    const void* value = &arg->value;
    if (arg->space == TQ_ARG_PORT) value = &ports[arg->value]->handle;
    if (arg->space == TQ_ARG_MEMORY) value = &net->memories[arg->value].id;
    if (arg->space == TQ_ARG_FAULT) value = &net->faults.parts[arg->value];
    size_t size = arg->space == TQ_ARG_SCALAR ? sizeof arg->value : sizeof(tq_cl_id);
    int32_t code = net->opencl->cl.SetKernelArg(net->launches[index].kernel.id, i, size, value);
    TQ_TRY(tq_opencl_check(code, "clSetKernelArg", error));
  }
  return TQ_OK;
}

/* Constants are never written, so a sibling's serve this instance too. */
static tq_status create_memories(network* net, const network* sibling, tq_error* error) {
  for (uint32_t i = 0; i < net->plan.memory_count; i++) {
    if (sibling && net->plan.memories[i].data) {
      int32_t code = net->opencl->cl.RetainMemObject(sibling->memories[i].id);
      TQ_TRY(tq_opencl_check(code, "clRetainMemObject", error));
      net->memories[i] = sibling->memories[i];
    } else {
      TQ_TRY(create_memory(net->opencl, &net->plan.memories[i], &net->memories[i], error));
    }
  }
  return TQ_OK;
}

tq_status tq_opencl_load(tq_model* model, const tq_instance* sibling, tq_error* error) {
  const tq_artifact* artifact = &model->instance->artifact;
  network* net = model->instance->handle = calloc(1, sizeof *net);
  if (!net) return tq_out_of_memory(error);
  net->opencl = model->device->state;
  const tq_opencl_plan* plan = &net->plan;
  TQ_TRY(tq_opencl_plan_read(artifact, &net->plan, error));
  net->memories = calloc(plan->memory_count + 1, sizeof *net->memories);
  net->variants = calloc(plan->step_count + 1, sizeof *net->variants);
  net->launches = calloc(plan->step_count + 1, sizeof *net->launches);
  if (!net->memories || !net->variants || !net->launches) return tq_out_of_memory(error);
  TQ_TRY(create_memories(net, sibling ? sibling->handle : NULL, error));
  TQ_TRY(tq_opencl_create_faults(net->opencl, artifact->fault_count, &net->faults, error));
  for (uint32_t i = 0; i < plan->step_count; i++) {
    const tq_opencl_program* program;
    TQ_TRY(find_program(net, &plan->steps[i], &program, error));
    TQ_TRY(tq_opencl_create_kernel(net->opencl, program, &net->launches[i].kernel, error));
    TQ_TRY(fit(net->opencl, &plan->steps[i], &net->launches[i], error));
    TQ_TRY(set_args(net, i, NULL, error));
  }
  return TQ_OK;
}

void tq_opencl_unload(tq_model* model) {
  network* net = model->instance->handle;
  const tq_cl_api* cl = &net->opencl->cl;
  for (uint32_t i = 0; net->launches && i < net->plan.step_count; i++) {
    if (net->launches[i].kernel.id) cl->ReleaseKernel(net->launches[i].kernel.id);
  }
  for (uint32_t i = 0; i < net->variant_count; i++) {
    tq_opencl_release(net->opencl, &net->variants[i].program);
  }
  for (uint32_t i = 0; net->memories && i < net->plan.memory_count; i++) {
    if (net->memories[i].id) cl->ReleaseMemObject(net->memories[i].id);
  }
  tq_opencl_release_faults(net->opencl, &net->faults);
  if (net->timed_queue) cl->ReleaseCommandQueue(net->timed_queue);
  free(net->launches);
  free(net->variants);
  free(net->memories);
  tq_opencl_plan_free(&net->plan);
  free(net);
}

/* The driver has copied every constant. */
void tq_opencl_discard_constants(tq_model* model) {
  const network* net = model->instance->handle;
  for (uint32_t i = 0; i < net->plan.memory_count; i++) {
    const tq_opencl_memory* stored = &net->plan.memories[i];
    if (stored->data) tq_discard((tq_bytes){stored->data, stored->size});
  }
}

tq_status tq_opencl_write_state(tq_model* model, const tq_state* state, size_t offset,
                                const void* from, size_t size, tq_error* error) {
  const network* net = model->instance->handle;
  tq_buffer buffer = {model->device, state->bytes, net->memories[state->place].id};
  return tq_buffer_write(&buffer, offset, from, size, error);
}

static tq_status enqueue_entry(network* net, uint32_t entry, tq_cl_id queue,
                               tq_buffer* const* ports, tq_error* error) {
  TQ_TRY(tq_opencl_clear_faults(net->opencl, queue, &net->faults, error));
  uint32_t unflushed = 0;
  for (uint32_t i = net->plan.first_steps[entry]; i < net->plan.first_steps[entry + 1]; i++) {
    launch* next = &net->launches[i];
    if (!next->items[0] || !next->items[1] || !next->items[2]) continue;
    TQ_TRY(set_args(net, i, ports, error));
    tq_cl_id* event = queue == net->timed_queue ? &next->event : NULL;
    int32_t code = net->opencl->cl.EnqueueNDRangeKernel(queue, next->kernel.id, 3, NULL,
                                                        next->items, next->group, 0, NULL, event);
    TQ_TRY(tq_opencl_check(code, "clEnqueueNDRangeKernel", error));
    if (++unflushed == net->opencl->launches_per_flush) {
      TQ_TRY(tq_opencl_check(net->opencl->cl.Flush(queue), "clFlush", error));
      unflushed = 0;
    }
  }
  return tq_opencl_fetch_faults(net->opencl, queue, &net->faults, error);
}

/* Time stamps slow a queue down, so profiles have one of their own. */
static tq_status prepare_profile(network* net, tq_error* error) {
  const tq_opencl* opencl = net->opencl;
  int32_t code = opencl->cl.Finish(opencl->queue);
  if (!code && !net->timed_queue) {
    net->timed_queue = opencl->cl.CreateCommandQueue(opencl->context, opencl->device,
                                                     TQ_CL_QUEUE_PROFILING_ENABLE, &code);
  }
  return tq_opencl_check(code, "clCreateCommandQueue", error);
}

static void add_profile(network* net, uint32_t entry, tq_text* json) {
  const tq_cl_api* cl = &net->opencl->cl;
  tq_text_add(json, "[");
  uint32_t first = net->plan.first_steps[entry];
  uint64_t last_end = UINT64_MAX;
  for (uint32_t i = first; i < net->plan.first_steps[entry + 1]; i++) {
    tq_cl_id event = net->launches[i].event;
    uint64_t start = 0, end = 0;
    if (event) {
      cl->GetEventProfilingInfo(event, TQ_CL_PROFILING_COMMAND_START, sizeof start, &start, NULL);
      cl->GetEventProfilingInfo(event, TQ_CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
      cl->ReleaseEvent(event);
    }
    net->launches[i].event = NULL;
    unsigned long long taken = end > start ? end - start : 0;
    unsigned long long idle = start > last_end ? start - last_end : 0; /* Before this step. */
    if (event) last_end = end;
    tq_text_add(json, "%s{\"nanoseconds\":%llu,\"idle_nanoseconds\":%llu}", i > first ? "," : "",
                taken, idle);
  }
  tq_text_add(json, "]");
}

tq_status tq_opencl_run(tq_model* model, tq_buffer* const* ports, tq_text* profile,
                        tq_error* error) {
  network* net = model->instance->handle;
  if (profile) TQ_TRY(prepare_profile(net, error));
  tq_trace("clEnqueueNDRangeKernel");
  tq_cl_id queue = profile ? net->timed_queue : net->opencl->queue;
  uint64_t start = tq_nanoseconds();
  tq_status status = enqueue_entry(net, model->index, queue, ports, error);
  tq_trace("clFinish");
  int32_t code = net->opencl->cl.Finish(queue);
  net->nanoseconds = tq_nanoseconds() - start;
  if (profile) add_profile(net, model->index, profile);
  TQ_TRY(status);
  TQ_TRY(tq_opencl_check(code, "clFinish", error));
  uint32_t fault = tq_opencl_first_fault(&net->faults);
  return fault < net->faults.count ? tq_fail_with_fault(model, fault, error) : TQ_OK;
}

void tq_opencl_stats(const tq_model* model, tq_text* json) {
  const network* net = model->instance->handle;
  const uint32_t* steps = &net->plan.first_steps[model->index];
  unsigned built = 0, images = 0;
  for (uint32_t i = 0; i < net->variant_count; i++) built += net->variants[i].program.compiled;
  for (uint32_t i = 0; i < net->plan.memory_count; i++) images += net->memories[i].image;
  tq_text_add(json,
              ",\"programs\":%u,\"programs_built\":%u,\"launches\":%u,\"images\":%u,"
              "\"buffers\":%u,\"nanoseconds\":%llu",
              (unsigned)net->variant_count, built, (unsigned)(steps[1] - steps[0]), images,
              (unsigned)net->plan.memory_count - images, (unsigned long long)net->nanoseconds);
}

tq_status tq_model_binaries(const tq_model* model, tq_text* entries, tq_error* error) {
  if (model->device->backend != &tq_adreno_backend) {
    return tq_fail(error, TQ_BAD_INPUT, "only Adreno models have program binaries");
  }
  const network* net = model->instance->handle;
  for (uint32_t i = 0; i < net->variant_count; i++) {
    if (tq_opencl_entry(net->opencl, &net->variants[i].program, entries)) continue;
    return tq_fail(error, TQ_FAILED, "the driver of %s gives out no program binaries",
                   model->device->name);
  }
  return TQ_OK;
}
