// Stands in for CUDA's libraries under the real onnxruntime-gpu. Device memory is host memory, and no kernel runs.
// What is not defined here succeeds and does nothing: see build.py. Tests use the names that begin with `dry_`.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string>
#include <unordered_map>

#include "driver_types.h"
#include "vector_types.h"

namespace {

// Never destroyed, because ONNX Runtime calls in while libraries load and unload.
struct Device {
  std::mutex lock;
  std::unordered_map<const void*, const char*> kernels;
  std::unordered_map<void*, size_t> blocks;
  std::string events;
};

Device& device() {
  static Device& one = *new Device;
  return one;
}

struct Configuration {
  dim3 grid, block;
  size_t shared;
  void* stream;
};

thread_local Configuration configuration;
thread_local bool capturing, replayed;
thread_local cudaError_t last_error;

// One line for each event: its thread, its kind and a detail.
int record(const char* kind, const std::string& detail = "") {
  std::lock_guard<std::mutex> held(device().lock);
  device().events += std::to_string(gettid()) + " " + kind + " " + detail + "\n";
  return 0;
}

int new_handle(void** handle) {
  *handle = new char;
  return 0;
}

int give(int* place, int value) {
  *place = value;
  return 0;
}

}  // namespace

extern "C" {

// The card and its faults, which a test may set.
int dry_capability = 90, dry_driver = 13000;
int dry_no_kernel_image, dry_capture_fails, dry_replay_gives_nan;
size_t dry_capacity = size_t{80} << 30, dry_held, dry_peak;

const char* dry_take_events() {
  static std::string taken;
  std::lock_guard<std::mutex> held(device().lock);
  taken = std::move(device().events);
  device().events.clear();
  return taken.c_str();
}

// The card.

int cuDeviceGetCount(int* count) { return give(count, 1); }
int cudaGetDeviceCount(int* count) { return give(count, 1); }
int cudaGetDevice(int* number) { return give(number, 0); }
int cuDriverGetVersion(int* version) { return give(version, dry_driver); }
int cudaDriverGetVersion(int* version) { return give(version, dry_driver); }
int cudaRuntimeGetVersion(int* version) { return give(version, 13000); }

int cuDeviceGetName(char* name, int size, int) {
  strncpy(name, "Dry GPU", size);
  return 0;
}

int cudaGetDeviceProperties(cudaDeviceProp* card, int) {
  *card = {};
  cuDeviceGetName(card->name, sizeof card->name, 0);
  card->major = dry_capability / 10;
  card->minor = dry_capability % 10;
  card->totalGlobalMem = dry_capacity;
  card->multiProcessorCount = 64;
  card->warpSize = 32;
  card->maxThreadsPerBlock = card->maxThreadsPerMultiProcessor = 1024;
  card->sharedMemPerBlock = 48 << 10;
  card->sharedMemPerBlockOptin = card->sharedMemPerMultiprocessor = (card->major < 8 ? 64 : 99) << 10;
  for (int axis : {0, 1, 2}) {
    card->maxThreadsDim[axis] = 1024;
    card->maxGridSize[axis] = axis ? 65535 : 1 << 30;
  }
  return 0;
}

int cudaDeviceGetAttribute(int* value, int attribute, int) {
  cudaDeviceProp card;
  cudaGetDeviceProperties(&card, 0);
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return give(value, card.major);
    case cudaDevAttrComputeCapabilityMinor: return give(value, card.minor);
    case cudaDevAttrMultiProcessorCount: return give(value, card.multiProcessorCount);
    case cudaDevAttrWarpSize: return give(value, card.warpSize);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return give(value, card.sharedMemPerBlockOptin);
    default: return give(value, card.maxThreadsPerBlock);
  }
}

int cuDeviceGetAttribute(int* value, int attribute, int) { return cudaDeviceGetAttribute(value, attribute, 0); }
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks) { return give(blocks, 1); }

// Errors, in CUDA's own words.

int cudaSetDevice(int) { return dry_driver < 13000 ? cudaErrorInsufficientDriver : cudaSuccess; }
int cudaPeekAtLastError() { return last_error; }

int cudaGetLastError() {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

const char* cudaGetErrorName(int) { return "cudaError"; }

const char* cudaGetErrorString(int error) {
  switch (error) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInsufficientDriver: return "CUDA driver version is insufficient for CUDA runtime version";
    case cudaErrorNoKernelImageForDevice: return "no kernel image is available for execution on the device";
    case cudaErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
    default: return "unknown error";
  }
}

// Memory. A block reads as zeros, and takes no RAM until it is written.

int cudaMalloc(void** block, size_t size) {
  record("allocate", std::to_string(size));
  std::lock_guard<std::mutex> held(device().lock);
  if (dry_held + size > dry_capacity) return cudaErrorMemoryAllocation;
  *block = mmap(nullptr, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  dry_held += device().blocks[*block] = size;
  dry_peak = std::max(dry_peak, dry_held);
  return 0;
}

int cudaFree(void* block) {
  std::lock_guard<std::mutex> held(device().lock);
  if (auto found = device().blocks.extract(block)) {
    dry_held -= found.mapped();
    munmap(block, found.mapped() + 1);
  }
  return 0;
}

int cudaMemGetInfo(size_t* spare, size_t* total) {
  *total = dry_capacity;
  *spare = dry_capacity - dry_held;
  return 0;
}

int cudaMallocHost(void** block, size_t size) { return posix_memalign(block, 4096, size); }
int cudaHostAlloc(void** block, size_t size) { return cudaMallocHost(block, size); }

int cudaFreeHost(void* block) {
  free(block);
  return 0;
}

// Nothing is written to the device, so whatever comes back is zero, or NaN after a faulty replay.
int cudaMemcpy(void* to, const void*, size_t size, int kind) {
  if (kind == cudaMemcpyDeviceToHost) {
    memset(to, replayed && dry_replay_gives_nan ? 0xff : 0, size);
    replayed = false;
  }
  if (kind == cudaMemcpyDeviceToDevice) return record("launch", "copy");
  return record("transfer", kind == cudaMemcpyDeviceToHost ? "out" : "in");
}

int cudaMemcpyAsync(void* to, const void* from, size_t size, int kind) { return cudaMemcpy(to, from, size, kind); }
int cudaMemsetAsync() { return record("launch", "memset"); }

// Launches.

void* __cudaRegisterFatBinary() { return new void*; }
void __cudaRegisterFunction(void**, const void* kernel, char*, const char* name) { device().kernels[kernel] = name; }

int __cudaGetKernel(const void** handle, const void* kernel) {
  *handle = kernel;
  return 0;
}

int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void* stream) {
  configuration = {grid, block, shared, stream};
  return 0;
}

int __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void** stream) {
  *grid = configuration.grid;
  *block = configuration.block;
  *shared = configuration.shared;
  *stream = configuration.stream;
  return 0;
}

int cudaLaunchKernel(const void* kernel) {
  if (dry_no_kernel_image) return last_error = cudaErrorNoKernelImageForDevice;
  auto found = device().kernels.find(kernel);
  return record("launch", found == device().kernels.end() ? "unnamed" : found->second);
}

int __cudaLaunchKernel(const void* kernel) { return cudaLaunchKernel(kernel); }
int cudaLaunchKernelExC(const void*, const void* kernel) { return cudaLaunchKernel(kernel); }
int cuLaunchKernel() { return record("launch", "driver"); }

int cudaLaunchHostFunc(void*, void (*function)(void*), void* argument) {
  function(argument);
  return 0;
}

int cublasGetMathMode(void*, int* mode) { return give(mode, 0); }
int cublasGemmEx() { return record("launch", "gemm"); }
int cublasGemmStridedBatchedEx() { return record("launch", "gemm"); }
int cublasSgemm_v2() { return record("launch", "gemm"); }
int cublasSgemmStridedBatched() { return record("launch", "gemm"); }
int cublasLtMatmul() { return record("launch", "gemm"); }

// Handles, and captured graphs.

int cublasCreate_v2(void** handle) { return new_handle(handle); }
int cublasLtCreate(void** handle) { return new_handle(handle); }
int cudaStreamCreate(void** handle) { return new_handle(handle); }
int cudaStreamCreateWithFlags(void** handle) { return new_handle(handle); }
int cudaEventCreate(void** handle) { return new_handle(handle); }
int cudaEventCreateWithFlags(void** handle) { return new_handle(handle); }
int cudaGraphInstantiate(void** handle) { return new_handle(handle); }
int cudaStreamIsCapturing(void*, int* status) { return give(status, capturing); }

int cudaStreamBeginCapture() {
  if (dry_capture_fails) return cudaErrorStreamCaptureUnsupported;
  capturing = true;
  return record("capture");
}

int cudaStreamEndCapture(void*, void** graph) {
  capturing = false;
  record("captured");
  return new_handle(graph);
}

int cudaGraphLaunch() {
  replayed = true;
  return record("launch", "graph");
}
}
