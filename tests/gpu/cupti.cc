// libcupti, for tests, over the stand-in CUDA driver. It writes the newest records that its header knows.
// STAND_IN_CUPTI_FAILS is a function's name and the status that it is to return.
#include <cupti.h>
#include <dlfcn.h>

#include <cstring>
#include <functional>
#include <mutex>
#include <set>
#include <sstream>
#include <vector>

#include "tracer.h"

namespace {
#if CUPTI_API_VERSION >= 130200
using Kernel = CUpti_ActivityKernel11;
#else
using Kernel = CUpti_ActivityKernel9;
#endif
union Record { CUpti_Activity any; Kernel kernel; CUpti_ActivityMemcpy6 copy; CUpti_ActivityMemset4 fill; };
struct Pending { Work work; uint64_t start, end; uint32_t correlation; };

#define NAMED(function) {CUPTI_DRIVER_TRACE_CBID_##function, #function}
const std::map<uint32_t, const char *> FUNCTIONS = {
    NAMED(cuLaunchKernel), NAMED(cuLaunchKernelEx), NAMED(cuGraphLaunch), NAMED(cuMemsetD8Async), NAMED(cuMemcpyHtoDAsync_v2),
    NAMED(cuMemcpyDtoHAsync_v2), NAMED(cuMemcpyDtoDAsync_v2), NAMED(cuStreamBeginCapture_v2), NAMED(cuStreamEndCapture),
    NAMED(cuProfilerStart), NAMED(cuProfilerStop), NAMED(cuCtxSynchronize), NAMED(cuStreamSynchronize), NAMED(cuMemAlloc_v2)};

std::recursive_mutex lock;
CUpti_CallbackFunc subscriber;
CUpti_BuffersCallbackRequestFunc request;
CUpti_BuffersCallbackCompleteFunc complete;
std::set<std::pair<int, uint32_t>> callbacks;
std::set<int> kinds;
std::set<std::string> names;
std::vector<Pending> pending;
Timeline timeline{CLOCK_REALTIME};
uint32_t last_correlation;
thread_local uint32_t correlation;

void on_call(const char *function, bool is_entering) {
    if (is_entering) correlation = ++last_correlation;
    if (is_entering && strstr(function, "Synchronize")) timeline.wait_until(timeline.last_end());
    for (auto [id, name] : FUNCTIONS) {
        CUpti_CallbackData data = {is_entering ? CUPTI_API_ENTER : CUPTI_API_EXIT, name};
        data.correlationId = correlation;
        if (!strcmp(name, function) && callbacks.count({CUPTI_CB_DOMAIN_DRIVER_API, id})) subscriber(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
    }
}

CUpti_ActivityKind kind_of(const Work &work) {
    return work.kind == Work::KERNEL ? CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL : work.kind == Work::FILL ? CUPTI_ACTIVITY_KIND_MEMSET : CUPTI_ACTIVITY_KIND_MEMCPY;
}

void on_work(const Work &work) {
    std::lock_guard guard(lock);
    auto [start, end] = timeline.add(work);
    if (kinds.count(kind_of(work))) pending.push_back({work, start, end, correlation});
}

Record record_of(const Pending &it, bool has_ended) {
    Record record;
    memset(&record, 0xa5, sizeof record);
    auto fill = [&](auto &into) -> auto & {
        into.kind = kind_of(it.work), into.deviceId = it.work.device, into.streamId = it.work.stream;
        into.start = has_ended ? it.start : 0, into.end = has_ended ? it.end : 0, into.correlationId = it.correlation;
        return into;
    };
    if (it.work.kind == Work::KERNEL) {
        Kernel &kernel = fill(record.kernel);
        kernel.name = names.insert(it.work.name).first->c_str();
        kernel.gridX = it.work.grid[0], kernel.gridY = it.work.grid[1], kernel.gridZ = it.work.grid[2];
    } else if (it.work.kind == Work::FILL) {
        fill(record.fill).bytes = it.work.bytes;
    } else {
        fill(record.copy).bytes = it.work.bytes;
        record.copy.copyKind = it.work.kind == Work::TO_DEVICE ? CUPTI_ACTIVITY_MEMCPY_KIND_HTOD
                             : it.work.kind == Work::TO_HOST ? CUPTI_ACTIVITY_MEMCPY_KIND_DTOH : CUPTI_ACTIVITY_MEMCPY_KIND_DTOD;
    }
    return record;
}

CUptiResult flush(bool is_forced) {
    if (!request) return CUPTI_ERROR_INVALID_OPERATION;
    uint64_t now = timeline.now();
    if (!is_forced && timeline.last_end() > now) return CUPTI_SUCCESS;
    for (size_t done = 0; done < pending.size();) {
        uint8_t *buffer;
        size_t size, most, used = 0;
        request(&buffer, &size, &most);
        if ((uintptr_t)buffer % 8) abort();
        for (; done < pending.size() && used + sizeof(Record) <= size; done++, used += sizeof(Record))
            *(Record *)(buffer + used) = record_of(pending[done], pending[done].end <= now);
        complete(nullptr, 0, buffer, size, used);
    }
    return pending.clear(), CUPTI_SUCCESS;
}

CUptiResult entry(const char *function, const std::function<CUptiResult()> &body) {
    std::lock_guard guard(lock);
    std::istringstream failure(getenv("STAND_IN_CUPTI_FAILS") ? getenv("STAND_IN_CUPTI_FAILS") : "");
    std::string name;
    int status;
    return failure >> name >> status && name == function ? CUptiResult(status) : body();
}
}  // namespace

#define DOES(...) { return entry(__func__, [&] { __VA_ARGS__; return CUPTI_SUCCESS; }); }

extern "C" {
CUptiResult cuptiGetResultString(CUptiResult, const char **text) { return *text = "a stand-in's failure", CUPTI_SUCCESS; }
CUptiResult cuptiGetLastError() DOES()
CUptiResult cuptiGetVersion(uint32_t *version) DOES(
    *version = getenv("STAND_IN_CUPTI_VERSION") ? atoi(getenv("STAND_IN_CUPTI_VERSION")) : CUPTI_API_VERSION)
CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *) DOES(
    if (subscriber) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    subscriber = callback, *handle = (CUpti_SubscriberHandle)&subscriber;
    ((void (*)(Tracer))dlsym(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), "stand_in_trace"))({on_call, on_work}))
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) DOES(callbacks.clear(), subscriber = nullptr)
CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain, uint32_t id, const char **name) DOES(
    if (!FUNCTIONS.count(id)) return CUPTI_ERROR_INVALID_PARAMETER;
    *name = FUNCTIONS.at(id))
CUptiResult cuptiEnableCallback(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain domain, CUpti_CallbackId id) DOES(callbacks.insert({domain, id}))
CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc now) DOES(
    uint64_t before = timeline.now(), theirs = now();
    if (!kinds.empty() || theirs < before || theirs > timeline.now()) abort())
CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc a, CUpti_BuffersCallbackCompleteFunc b) DOES(request = a, complete = b)
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) DOES(kinds.insert(kind))
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) DOES(kinds.erase(kind))
CUptiResult cuptiActivityFlushAll(uint32_t flag) DOES(return flush(flag == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED))
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t *dropped) DOES(*dropped = 0)
CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, CUpti_Activity **record) DOES(
    uint8_t *next = *record ? (uint8_t *)*record + sizeof(Record) : buffer;
    if (next >= buffer + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = (CUpti_Activity *)next)

// Whether a client has left anything on.
int stand_in_is_in_use() { return subscriber || !kinds.empty() || !pending.empty(); }
void stand_in_return_foreign_buffer() {
    alignas(8) static uint8_t buffer[64];
    complete(nullptr, 0, buffer, sizeof buffer, 0);
}
void stand_in_fail_fatally() {
    std::lock_guard guard(lock);
    CUpti_StateData data;
    data.notification = {CUPTI_ERROR_OUT_OF_MEMORY, "no room"};
    if (callbacks.count({CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR})) subscriber(nullptr, CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR, &data);
    callbacks.clear(), kinds.clear(), pending.clear(), subscriber = nullptr;
}
}
