/* Programs, their cache and their kernels.
 *
 * A cache entry is the words kMagic and kVersion, a CRC-32 of the binary, then two blobs: the whole
 * key, and the binary. A driver is never handed a binary that is damaged or was made for another.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "opencl.h"

static const uint32_t kMagic = 0x4C435154; /* "TQCL" */
static const uint32_t kVersion = 1;

static void add_blob(tq_text* text, const void* data, size_t size) {
  uint32_t length = (uint32_t)size, zero = 0;
  tq_text_add_bytes(text, &length, sizeof length);
  tq_text_add_bytes(text, data, size);
  tq_text_add_bytes(text, &zero, 4 - size % 4);
}

bool tq_opencl_entry(tq_opencl* opencl, const tq_opencl_program* program, tq_text* entries) {
  const tq_cl_api* cl = &opencl->cl;
  size_t size = 0;
  tq_trace("clGetProgramInfo");
  cl->GetProgramInfo(program->id, TQ_CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
  uint8_t* binary = size ? calloc(size, 1) : NULL;
  bool given = binary && !cl->GetProgramInfo(program->id, TQ_CL_PROGRAM_BINARIES, sizeof binary,
                                             &binary, NULL);
  if (given) {
    uint32_t header[] = {kMagic, kVersion, tq_crc32(binary, size)};
    tq_text_add_bytes(entries, header, sizeof header);
    add_blob(entries, program->key.data, program->key.size);
    add_blob(entries, binary, size);
  }
  free(binary);
  return given && !entries->failed;
}

static tq_cl_id from_binary(tq_opencl* opencl, tq_bytes binary, const char* options) {
  int32_t code, verdict = 0;
  tq_trace("clCreateProgramWithBinary");
  tq_cl_id id = opencl->cl.CreateProgramWithBinary(opencl->context, 1, &opencl->device,
                                                   &binary.size, &binary.data, &verdict, &code);
  if (code) return NULL;
  tq_trace("clBuildProgram");
  if (!verdict && !opencl->cl.BuildProgram(id, 1, &opencl->device, options, NULL, NULL)) return id;
  opencl->cl.ReleaseProgram(id);
  return NULL;
}

static tq_cl_id from_entries(tq_opencl* opencl, tq_bytes entries, const tq_text* wanted,
                             const char* options) {
  tq_reader reader = {entries, false};
  while (tq_read_word(&reader) == kMagic && tq_read_word(&reader) == kVersion) {
    uint32_t checksum = tq_read_word(&reader);
    tq_bytes key = tq_read_blob(&reader), binary = tq_read_blob(&reader);
    bool fits = key.size == wanted->size && !memcmp(key.data, wanted->data, key.size);
    if (fits && binary.size && checksum == tq_crc32(binary.data, binary.size)) {
      return from_binary(opencl, binary, options);
    }
  }
  return NULL;
}

static tq_cl_id from_file(tq_opencl* opencl, const char* path, const tq_text* key,
                          const char* options) {
  size_t size;
  uint8_t* entry = tq_read_file(path, &size);
  tq_cl_id id = entry ? from_entries(opencl, (tq_bytes){entry, size}, key, options) : NULL;
  free(entry);
  return id;
}

static tq_status from_source(tq_opencl* opencl, const char* source, const char* options,
                             tq_cl_id* id, tq_error* error) {
  const tq_cl_api* cl = &opencl->cl;
  int32_t code;
  tq_trace("clCreateProgramWithSource");
  *id = cl->CreateProgramWithSource(opencl->context, 1, &source, NULL, &code);
  TQ_TRY(tq_opencl_check(code, "clCreateProgramWithSource", error));
  tq_trace("clBuildProgram");
  code = cl->BuildProgram(*id, 1, &opencl->device, options, NULL, NULL);
  if (!code) return TQ_OK;
  size_t size = 0;
  cl->GetProgramBuildInfo(*id, opencl->device, TQ_CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
  char* log = calloc(size + 1, 1);
  if (!log) return tq_out_of_memory(error);
  cl->GetProgramBuildInfo(*id, opencl->device, TQ_CL_PROGRAM_BUILD_LOG, size, log, NULL);
  tq_fail(error, TQ_FAILED, "%s could not compile a kernel (clBuildProgram gave %d). Its log:\n%s",
          opencl->name, (int)code, log);
  free(log);
  return TQ_FAILED;
}

tq_status tq_opencl_build(tq_opencl* opencl, const char* source, const char* options,
                          tq_bytes bundled, tq_opencl_program* program, tq_error* error) {
  tq_text* key = &program->key;
  tq_text_add(key, "%s%s\n%s", opencl->identity.data, options, source);
  if (key->failed) return tq_out_of_memory(error);
  char path[TQ_PATH_BYTES];
  unsigned long long name = tq_hash(key->data, key->size);
  bool cached = opencl->cache_folder && snprintf(path, sizeof path, "%s/opencl/%016llx",
                                                 opencl->cache_folder, name) < (int)sizeof path;
  program->id = from_entries(opencl, bundled, key, options);
  if (!program->id && cached) program->id = from_file(opencl, path, key, options);
  if (program->id) return TQ_OK;

  TQ_TRY(from_source(opencl, source, options, &program->id, error));
  program->compiled = true;
  tq_text entry = {0};
  if (cached && tq_opencl_entry(opencl, program, &entry)) {
    tq_write_file(path, entry.data, entry.size); /* A folder that cannot be written costs time. */
  }
  free(entry.data);
  return TQ_OK;
}

void tq_opencl_release(tq_opencl* opencl, tq_opencl_program* program) {
  if (program->id) opencl->cl.ReleaseProgram(program->id);
  free(program->key.data);
}

tq_status tq_opencl_create_kernel(tq_opencl* opencl, const tq_opencl_program* program,
                                  tq_opencl_kernel* kernel, tq_error* error) {
  const tq_cl_api* cl = &opencl->cl;
  tq_trace("clCreateKernelsInProgram");
  int32_t code = cl->CreateKernelsInProgram(program->id, 1, &kernel->id, NULL);
  TQ_TRY(tq_opencl_check(code, "clCreateKernelsInProgram", error));
  if (!kernel->id) return tq_fail(error, TQ_BAD_INPUT, "an OpenCL program has no kernel");
  size_t own = 0;
  uint64_t local = 0;
  cl->GetKernelWorkGroupInfo(kernel->id, opencl->device, TQ_CL_KERNEL_WORK_GROUP_SIZE, sizeof own,
                             &own, NULL);
  cl->GetKernelWorkGroupInfo(kernel->id, opencl->device, TQ_CL_KERNEL_LOCAL_MEM_SIZE, sizeof local,
                             &local, NULL);
  kernel->max_group = own && own < opencl->max_group ? own : opencl->max_group;
  if (local <= opencl->local_bytes) return TQ_OK;
  return tq_fail(error, TQ_FAILED,
                 "a kernel needs %llu bytes of local memory, and %s has %llu. Use smaller tiles.",
                 (unsigned long long)local, opencl->name, (unsigned long long)opencl->local_bytes);
}

tq_status tq_opencl_check_group(const tq_opencl* opencl, const tq_opencl_kernel* kernel,
                                const size_t group[3], tq_error* error) {
  const size_t* most = opencl->max_items;
  if (group[0] <= most[0] && group[1] <= most[1] && group[2] <= most[2] &&
      (uint64_t)group[0] * group[1] * group[2] <= kernel->max_group) {
    return TQ_OK;
  }
  return tq_fail(error, TQ_FAILED,
                 "a kernel that shares local memory needs work-groups of %zu x %zu x %zu, and %s "
                 "allows it %zu work-items (%zu x %zu x %zu along the axes). Bind fewer threads.",
                 group[0], group[1], group[2], opencl->name, kernel->max_group, most[0], most[1],
                 most[2]);
}
