// libcuda, for tests.
#include <cuda.h>

#define DEVICES_VARIABLE "STAND_IN_CUDA_DEVICES"
#define FIRST_CURRENT -1
#define RESULT CUresult
#define START_TOOL \
    if (void *tool = getenv("CUDA_INJECTION64_PATH") ? dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_LAZY) : nullptr) \
    ((int (*)())dlsym(tool, "InitializeInjection"))()
#include "stand_in.h"

// CUDA 13 renames it, and drivers keep the old name.
#undef cuEventElapsedTime

namespace {
CUcontext context_of(int device) { return (CUcontext)(intptr_t)(device + 1); }

int attribute_of(Device &device, CUdevice_attribute attribute) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return std::stoi(device.architecture) / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return std::stoi(device.architecture) % 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return device.shared_bytes;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return device.has_pools;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return device.processors;
    default: throw Refusal{INVALID_VALUE, "unknown attribute"};
    }
}

void launch_within_limits(Launch call, void **extra) {
    require(!extra && call.grid[1] <= 65535 && call.grid[2] <= 65535, INVALID_VALUE, "invalid argument");
    launch(call);
}
}  // namespace

extern "C" {
CUresult cuGetErrorString(CUresult, const char **text) { return *text = reason.c_str(), CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) DOES(*version = setting("STAND_IN_CUDA_VERSION", 12040))
CUresult cuInit(unsigned) DOES(start())
CUresult cuDeviceGetCount(int *count) DOES(device_at(0); *count = devices.size())
CUresult cuDeviceGet(CUdevice *device, int index) DOES(device_at(index); *device = index)
CUresult cuDeviceGetName(char *name, int capacity, CUdevice device)
    DOES(snprintf(name, capacity, "Stand-in %s", device_at(device).architecture.c_str()))
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) DOES(*value = attribute_of(device_at(device), which))
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) DOES(device_at(device); *context = context_of(device))
CUresult cuCtxGetCurrent(CUcontext *context) DOES(*context = context_of(current))
CUresult cuCtxSetCurrent(CUcontext context) DOES(current = (intptr_t)context - 1)

CUresult cuModuleLoadData(CUmodule *module, const void *image) DOES(*module = (CUmodule)load(image, 48 << 10))
CUresult cuModuleUnload(CUmodule module) DOES(destroy(modules, module))
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) DOES(*function = (CUfunction)function_of(module, name))
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction function)
    DOES(*value = which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? live(modules, function)->kernel.threads : 0)
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) DOES(
    if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return;
    require(value <= current_device().shared_bytes, INVALID_VALUE, "more shared memory than the device has");
    live(modules, function)->allowed_shared_bytes = value)
CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
                        unsigned block_z, unsigned shared, CUstream stream, void **parameters, void **extra)
    DOES(launch_within_limits({function, {x, y, z}, {block_x, block_y, block_z}, shared, stream, parameters}, extra))
CUresult cuLaunchKernelEx(const CUlaunchConfig *it, CUfunction function, void **parameters, void **extra) DOES(
    Launch call = {function, {it->gridDimX, it->gridDimY, it->gridDimZ}, {it->blockDimX, it->blockDimY, it->blockDimZ},
                   it->sharedMemBytes, it->hStream, parameters};
    for (CUlaunchAttribute *at = it->attrs; at < it->attrs + it->numAttrs; at++) {
        auto &size = at->value.clusterDim;
        if (at->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) call.cluster = size.y == 1 && size.z == 1 ? size.x : 0;
        if (at->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) call.cooperative = at->value.cooperative;
    }
    launch_within_limits(call, extra))

// The real map is opaque. stand_in.py reads this one: the address, a word of the driver's own, then 5 sizes, 4 strides and 5 of the box.
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType, cuuint32_t rank, void *address, const cuuint64_t *sizes,
                                const cuuint64_t *strides, const cuuint32_t *box, const cuuint32_t *steps, CUtensorMapInterleave,
                                CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) DOES(
    require(current_device().architecture >= "90", NOT_SUPPORTED, "no TMA");
    require((uintptr_t)map % 64 == 0 && (uintptr_t)address % 16 == 0 && rank >= 1 && rank <= 5, INVALID_VALUE, "invalid argument");
    uint64_t *words = (uint64_t *)map;
    words[0] = (uint64_t)address;
    for (unsigned axis = 0; axis < rank; axis++) {
        require(sizes[axis] && box[axis] && box[axis] <= 256 && steps[axis] == 1, INVALID_VALUE, "invalid argument");
        require(axis == 0 || strides[axis - 1] % 16 == 0, INVALID_VALUE, "invalid argument");
        words[2 + axis] = sizes[axis], words[11 + axis] = box[axis];
        if (axis) words[6 + axis] = strides[axis - 1];
    })

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *it) DOES(*pool = (CUmemoryPool)create_pool(
    it->allocType == CU_MEM_ALLOCATION_TYPE_PINNED && it->location.type == CU_MEM_LOCATION_TYPE_DEVICE, it->location.id))
CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void *) DOES()
CUresult cuMemAllocFromPoolAsync(CUdeviceptr *at, size_t bytes, CUmemoryPool pool, CUstream stream) DOES(*at = allocate_in_order(bytes, pool, stream))
CUresult cuMemFreeAsync(CUdeviceptr at, CUstream stream) DOES(release(at, stream_at(stream)))
CUresult cuMemAlloc(CUdeviceptr *at, size_t bytes) DOES(*at = allocate_now(bytes))
CUresult cuMemFree(CUdeviceptr at) DOES(require_no_capture(); release(at, nullptr))
CUresult cuMemsetD8Async(CUdeviceptr at, unsigned char value, size_t bytes, CUstream stream) DOES(fill(at, value, bytes, stream))
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) DOES(copy(to, true, from, true, bytes, stream))
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) DOES(copy(to, true, (uint64_t)from, false, bytes, stream))
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) DOES(copy((uint64_t)to, false, from, true, bytes, stream))

CUresult cuProfilerStart() DOES()
CUresult cuProfilerStop() DOES()
CUresult cuCtxSynchronize() DOES(current_device(); require_no_capture())
CUresult cuStreamSynchronize(CUstream stream) DOES(synchronize(stream))
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
    DOES(*status = stream_at(stream)->capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE)
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) DOES(std::swap(*(int *)mode, capture_mode))
CUresult cuEventCreate(CUevent *event, unsigned) DOES(current_device(); *event = (CUevent)create(events, Event{}))
CUresult cuEventRecord(CUevent event, CUstream stream) DOES(record(event, stream))
CUresult cuEventSynchronize(CUevent event) DOES(live(events, event); require_no_capture())
CUresult cuEventElapsedTime(float *time, CUevent start, CUevent end) DOES(*time = elapsed(start, end))
CUresult cuEventDestroy(CUevent event) DOES(destroy(events, event))
}
