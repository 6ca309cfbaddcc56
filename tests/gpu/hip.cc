// libamdhip64, for tests.
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

#define DEVICES_VARIABLE "STAND_IN_HIP_DEVICES"
#define FIRST_CURRENT 0
#define RESULT hipError_t
#define START_TOOL \
    if (const char *sdk = getenv("ROCPROFILER_REGISTER_LIBRARY")) \
    tracer = ((Tracer (*)(const char *))dlsym(dlopen(sdk, RTLD_LAZY), "stand_in_start"))(getenv("ROCP_TOOL_LIBRARIES"))
#include "stand_in.h"

extern "C" {
const char *hipGetErrorString(hipError_t) { return reason.c_str(); }
hipError_t hipGetLastError() DOES()
hipError_t hipRuntimeGetVersion(int *version) DOES(*version = setting("STAND_IN_HIP_VERSION", HIP_VERSION))
hipError_t hipInit(unsigned) DOES(start())
hipError_t hipGetDeviceCount(int *count) DOES(start(); *count = devices.size())
hipError_t hipGetDeviceProperties(hipDeviceProp_t *it, int device) DOES(
    *it = {};
    snprintf(it->name, sizeof it->name, "Stand-in %s", device_at(device).architecture.c_str());
    snprintf(it->gcnArchName, sizeof it->gcnArchName, "%s:sramecc+:xnack-", device_at(device).architecture.c_str());
    it->sharedMemPerBlock = device_at(device).shared_bytes)
hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t which, int device) DOES(
    bool is_count = which == hipDeviceAttributeMultiprocessorCount;
    require(is_count || which == hipDeviceAttributeMemoryPoolsSupported, INVALID_VALUE, "unknown attribute");
    *value = is_count ? device_at(device).processors : device_at(device).has_pools)
hipError_t hipGetDevice(int *device) DOES(*device = current)
hipError_t hipSetDevice(int device) DOES(device_at(device); current = device)

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) DOES(*module = (hipModule_t)load(image, current_device().shared_bytes))
hipError_t hipModuleUnload(hipModule_t module) DOES(destroy(modules, module))
hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) DOES(*function = (hipFunction_t)function_of(module, name))
hipError_t hipFuncGetAttribute(int *value, hipFunction_attribute which, hipFunction_t function)
    DOES(*value = which == HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? live(modules, function)->kernel.threads : 0)
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
                                 unsigned block_z, unsigned shared, hipStream_t stream, void **parameters, void **extra) DOES(
    require(!extra, INVALID_VALUE, "invalid argument");
    launch({function, {x, y, z}, {block_x, block_y, block_z}, shared, stream, parameters}))
hipError_t hipModuleLaunchCooperativeKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                                            unsigned block_y, unsigned block_z, unsigned shared, hipStream_t stream, void **parameters)
    DOES(launch({function, {x, y, z}, {block_x, block_y, block_z}, shared, stream, parameters, 1, true}))

hipError_t hipMemPoolCreate(hipMemPool_t *pool, const hipMemPoolProps *it) DOES(*pool = (hipMemPool_t)create_pool(
    it->allocType == hipMemAllocationTypePinned && it->location.type == hipMemLocationTypeDevice, it->location.id))
hipError_t hipMemPoolSetAttribute(hipMemPool_t, hipMemPoolAttr, void *) DOES()
hipError_t hipMallocFromPoolAsync(void **at, size_t bytes, hipMemPool_t pool, hipStream_t stream) DOES(*at = (void *)allocate_in_order(bytes, pool, stream))
hipError_t hipFreeAsync(void *at, hipStream_t stream) DOES(release((uint64_t)at, stream_at(stream)))
hipError_t hipMalloc(void **at, size_t bytes) DOES(*at = (void *)allocate_now(bytes))
hipError_t hipFree(void *at) DOES(require_no_capture(); release((uint64_t)at, nullptr))
hipError_t hipMemsetD8Async(hipDeviceptr_t at, unsigned char value, size_t bytes, hipStream_t stream) DOES(fill((uint64_t)at, value, bytes, stream))
hipError_t hipMemcpyAsync(void *to, const void *from, size_t bytes, hipMemcpyKind kind, hipStream_t stream)
    DOES(copy((uint64_t)to, kind != hipMemcpyDeviceToHost, (uint64_t)from, kind != hipMemcpyHostToDevice, bytes, stream))

hipError_t hipStreamSynchronize(hipStream_t stream) DOES(synchronize(stream))
hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus *status)
    DOES(*status = stream_at(stream)->capturing ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone)
hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode) DOES(std::swap(*(int *)mode, capture_mode))
hipError_t hipEventCreate(hipEvent_t *event) DOES(*event = (hipEvent_t)create(events, Event{}))
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) DOES(record(event, stream))
hipError_t hipEventSynchronize(hipEvent_t event) DOES(live(events, event); require_no_capture())
hipError_t hipEventElapsedTime(float *time, hipEvent_t start, hipEvent_t end) DOES(*time = elapsed(start, end))
hipError_t hipEventDestroy(hipEvent_t event) DOES(destroy(events, event))
}
