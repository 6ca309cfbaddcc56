// librocprofiler-sdk, for tests, over the stand-in HIP driver. It serves one tool.
#include <dlfcn.h>
#include <rocprofiler-sdk/agent.h>
#include <rocprofiler-sdk/buffer.h>
#include <rocprofiler-sdk/hip/api_args.h>
#include <rocprofiler-sdk/marker/api_args.h>
// Triton's copies of these two leave out their linkage.
extern "C" {
#include <rocprofiler-sdk/buffer_tracing.h>
#include <rocprofiler-sdk/callback_tracing.h>
}
#include <rocprofiler-sdk/external_correlation.h>
#include <rocprofiler-sdk/registration.h>
#include <rocprofiler-sdk/version.h>

#include <cstring>
#include <deque>
#include <mutex>
#include <set>
#include <vector>

#include "tracer.h"

namespace {
// Triton's copy of the headers lacks `rocprofiler_buffer_tracing_memory_copy_record_t`.
struct Copy {
    uint64_t size;
    rocprofiler_buffer_tracing_kind_t kind;
    rocprofiler_memory_copy_operation_t operation;
    rocprofiler_async_correlation_id_t correlation_id;
    uint64_t thread_id, start_timestamp, end_timestamp, dst_agent_id, src_agent_id, bytes, addresses[2];
};
union Record { rocprofiler_buffer_tracing_kernel_dispatch_record_t kernel; Copy copy; };

const uint64_t HOST_AGENT = 40, FIRST_GPU_AGENT = 41;
std::mutex lock;
rocprofiler_tool_configure_result_t *tool;
rocprofiler_buffer_tracing_cb_t deliver;
rocprofiler_callback_tracing_cb_t on_code_object;
rocprofiler_external_correlation_id_request_cb_t request_id;
std::set<int> traced, requested;
std::map<std::string, uint64_t> kernels;
std::deque<Record> pending;
Timeline timeline{CLOCK_MONOTONIC};
bool is_started;

uint64_t kernel_id(const std::string &name) {
    auto [known, is_new] = kernels.insert({name + ".kd", kernels.size() + 1});
    rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t symbol = {sizeof symbol, known->second, 1, known->first.c_str()};
    rocprofiler_callback_tracing_record_t record = {};
    record.operation = ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER, record.phase = ROCPROFILER_CALLBACK_PHASE_LOAD;
    record.payload = &symbol;
    rocprofiler_user_data_t data;
    if (is_new) on_code_object(record, &data, nullptr);
    return known->second;
}

void on_call(const char *function, bool is_entering) {
    if (is_entering && strstr(function, "Synchronize")) timeline.wait_until(timeline.last_end());
}

void on_work(const Work &work) {
    std::lock_guard guard(lock);
    bool is_kernel = work.kind == Work::KERNEL || work.kind == Work::FILL;
    auto kind = is_kernel ? ROCPROFILER_BUFFER_TRACING_KERNEL_DISPATCH : ROCPROFILER_BUFFER_TRACING_MEMORY_COPY;
    auto asked = is_kernel ? ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_KERNEL_DISPATCH : ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_MEMORY_COPY;
    if (!is_started || !traced.count(kind)) return;
    rocprofiler_user_data_t id = {}, answer = {};
    if (requested.count(asked) && request_id(0, {}, asked, 0, 77, &answer, nullptr) == 0) id = answer;
    auto [start, end] = timeline.add(work);
    uint64_t gpu = FIRST_GPU_AGENT + work.device;
    Record &record = pending.emplace_back();
    if (is_kernel) {
        record.kernel = {sizeof record.kernel, kind, ROCPROFILER_KERNEL_DISPATCH_COMPLETE, {77, id}, 0, start, end};
        auto &info = record.kernel.dispatch_info;
        info.agent_id = {gpu}, info.queue_id = {uint64_t(work.stream)}, info.kernel_id = kernel_id(work.name);
        info.workgroup_size = {256, 1, 1}, info.grid_size = {256 * work.grid[0], work.grid[1], work.grid[2]};
    } else {
        auto operation = work.kind == Work::TO_DEVICE ? ROCPROFILER_MEMORY_COPY_HOST_TO_DEVICE
                       : work.kind == Work::TO_HOST ? ROCPROFILER_MEMORY_COPY_DEVICE_TO_HOST : ROCPROFILER_MEMORY_COPY_DEVICE_TO_DEVICE;
        record.copy = {sizeof(Copy), kind, operation, {77, id}, 0, start, end, work.kind == Work::TO_HOST ? HOST_AGENT : gpu,
                       work.kind == Work::TO_DEVICE ? HOST_AGENT : gpu, work.bytes};
    }
}
}  // namespace

#define DOES(...) { __VA_ARGS__; return ROCPROFILER_STATUS_SUCCESS; }

extern "C" {
const char *rocprofiler_get_status_string(rocprofiler_status_t) { return "a stand-in's failure"; }
rocprofiler_status_t rocprofiler_get_timestamp(uint64_t *time) DOES(*time = timeline.now())
rocprofiler_status_t rocprofiler_create_context(rocprofiler_context_id_t *context) DOES(context->handle = 3)
rocprofiler_status_t rocprofiler_start_context(rocprofiler_context_id_t context) DOES(
    if (getenv("STAND_IN_ROCPROFILER_FAILS")) return ROCPROFILER_STATUS_ERROR;
    is_started = context.handle == 3)
rocprofiler_status_t rocprofiler_query_available_agents(rocprofiler_agent_version_t version, rocprofiler_query_available_agents_cb_t visit,
                                                        size_t bytes, void *data) {
    if (bytes > sizeof(rocprofiler_agent_v0_t)) return ROCPROFILER_STATUS_ERROR_INCOMPATIBLE_ABI;
    rocprofiler_agent_v0_t agents[3] = {};
    const void *pointers[3];
    for (int i = 0; i < 3; i++) {
        agents[i].id = {HOST_AGENT + i}, agents[i].type = i ? ROCPROFILER_AGENT_TYPE_GPU : ROCPROFILER_AGENT_TYPE_CPU;
        agents[i].logical_node_id = i, agents[i].logical_node_type_id = std::max(i - 1, 0), pointers[i] = &agents[i];
    }
    return visit(version, pointers, 3, data);
}
rocprofiler_status_t rocprofiler_create_buffer(rocprofiler_context_id_t, size_t, size_t, rocprofiler_buffer_policy_t,
                                               rocprofiler_buffer_tracing_cb_t callback, void *, rocprofiler_buffer_id_t *buffer)
    DOES(deliver = callback, buffer->handle = 5)
rocprofiler_status_t rocprofiler_configure_buffer_tracing_service(rocprofiler_context_id_t, rocprofiler_buffer_tracing_kind_t kind,
                                                                  const rocprofiler_tracing_operation_t *, size_t, rocprofiler_buffer_id_t buffer)
    DOES(if (buffer.handle == 5) traced.insert(kind))
rocprofiler_status_t rocprofiler_configure_callback_tracing_service(rocprofiler_context_id_t, rocprofiler_callback_tracing_kind_t kind,
                                                                    const rocprofiler_tracing_operation_t *, size_t,
                                                                    rocprofiler_callback_tracing_cb_t callback, void *)
    DOES(if (kind == ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT) on_code_object = callback)
rocprofiler_status_t rocprofiler_configure_external_correlation_id_request_service(
    rocprofiler_context_id_t, const rocprofiler_external_correlation_id_request_kind_t *kinds, size_t count,
    rocprofiler_external_correlation_id_request_cb_t callback, void *) DOES(requested.insert(kinds, kinds + count), request_id = callback)
rocprofiler_status_t rocprofiler_flush_buffer(rocprofiler_buffer_id_t buffer) {
    std::lock_guard guard(lock);
    std::deque<rocprofiler_record_header_t> headers;
    std::vector<rocprofiler_record_header_t *> pointers;
    for (Record &record : pending) {
        if (record.copy.end_timestamp > timeline.now()) break;
        auto &header = headers.emplace_back();
        header.category = ROCPROFILER_BUFFER_CATEGORY_TRACING, header.kind = record.copy.kind, header.payload = &record;
        pointers.push_back(&header);
    }
    deliver({3}, buffer, pointers.data(), pointers.size(), nullptr, 0);
    return pending.erase(pending.begin(), pending.begin() + pointers.size()), ROCPROFILER_STATUS_SUCCESS;
}

// The driver calls this as it starts.
Tracer stand_in_start(const char *path) {
    auto configure = (rocprofiler_configure_func_t)dlsym(dlopen(path, RTLD_LAZY), "rocprofiler_configure");
    rocprofiler_client_id_t client = {sizeof client, nullptr, 1};
    if ((tool = configure(ROCPROFILER_VERSION, "stand-in", 0, &client)) && tool->initialize(nullptr, tool->tool_data) == 0)
        atexit([] { tool->finalize(tool->tool_data); });
    return {on_call, on_work};
}
}
