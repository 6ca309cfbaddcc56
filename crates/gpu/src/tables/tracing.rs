//! The libraries that tell when a GPU ran what. `crates/recorder` uses them.

use std::ffi::{c_char, c_int, c_void};

use super::described_by;
use crate::Vendor::{Amd, Nvidia};
use crate::library::{Handle, Spec, Status, library, text};

// CUPTI adds fields only at a record's end, so CUDA 12's records are the start of every later release's.
library! {
    mod cupti = Spec {
        name: "CUPTI",
        vendor: Nvidia,
        files: &[("libcupti", &[13, 12])],
        flags: &["FLAGS_cupti_dir", "FLAGS_cuda_dir"],
        wheel: Some("cuda_cupti"),
        describe: |status| {
            let mut reason = std::ptr::null();
            // SAFETY: it leaves null or a static string.
            unsafe { text(cuptiGetResultString(status, &mut reason).map(|_| reason)) }
        },
    };
    use "cupti.h";
    const CUPTI_ERROR_MAX_LIMIT_REACHED = 12;
    const CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED = 39;
    const CUPTI_API_ENTER = 0;
    const CUPTI_CB_DOMAIN_DRIVER_API = 1;
    const CUPTI_CB_DOMAIN_STATE = 6;
    const CUPTI_CBID_STATE_FATAL_ERROR = 1;
    const CUPTI_ACTIVITY_FLAG_FLUSH_FORCED = 1;
    const CUPTI_ACTIVITY_KIND_MEMCPY = 1;
    const CUPTI_ACTIVITY_KIND_MEMSET = 2;
    const CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL = 10;
    const CUPTI_ACTIVITY_KIND_MEMCPY2 = 22;
    const CUPTI_ACTIVITY_MEMCPY_KIND_HTOD = 1;
    const CUPTI_ACTIVITY_MEMCPY_KIND_DTOH = 2;
    const CUPTI_ACTIVITY_MEMCPY_KIND_DTOD = 8;
    const CUPTI_ACTIVITY_MEMCPY_KIND_PTOP = 10;
    struct CUpti_CallbackData {
        callbackSite: c_int, functionName: *const c_char, _call: [usize; 4], contextUid: u32,
        correlationData: *mut u64, correlationId: u32,
    }
    struct CUpti_ActivityKernel9 {
        kind: c_int, _configs: [u32; 3], start: u64, end: u64, completed: u64, deviceId: u32, contextId: u32,
        streamId: u32, gridX: u32, gridY: u32, gridZ: u32, _block_and_memory: [u32; 7], correlationId: u32,
        gridId: u64, name: *const c_char, _rest: [u64; 12],
    }
    struct CUpti_ActivityMemcpy5 {
        kind: c_int, copyKind: u8, bytes: u64, start: u64, end: u64, deviceId: u32, contextId: u32, streamId: u32,
        correlationId: u32, _rest: [u64; 5],
    }
    struct CUpti_ActivityMemcpyPtoP4 {
        kind: c_int, bytes: u64, start: u64, end: u64, deviceId: u32, contextId: u32, streamId: u32, _ends: [u32; 4],
        correlationId: u32, _rest: [u32; 7],
    }
    struct CUpti_ActivityMemset4 {
        kind: c_int, bytes: u64, start: u64, end: u64, deviceId: u32, contextId: u32, streamId: u32,
        correlationId: u32, _rest: [u64; 5],
    }
    fn cuptiGetResultString(status: c_int, reason: *mut *const c_char) -> c_int;
    fn cuptiGetVersion(version: *mut u32) -> Status;
    fn cuptiSubscribe(subscriber: *mut Handle, callback: *const c_void, data: *mut c_void) -> Status;
    fn cuptiUnsubscribe(subscriber: Handle) -> Status;
    fn cuptiGetCallbackName(domain: c_int, id: u32, name: *mut *const c_char) -> c_int;
    fn cuptiEnableCallback(enable: u32, subscriber: Handle, domain: c_int, id: u32) -> Status;
    fn cuptiActivityRegisterTimestampCallback(now: *const c_void) -> Status;
    fn cuptiActivityRegisterCallbacks(requested: *const c_void, completed: *const c_void) -> Status;
    fn cuptiActivityEnable(kind: c_int) -> Status;
    fn cuptiActivityDisable(kind: c_int) -> Status;
    fn cuptiActivityGetNextRecord(buffer: *mut u8, bytes: usize, record: *mut *mut c_void) -> Status;
    fn cuptiActivityGetNumDroppedRecords(context: Handle, stream: u32, dropped: *mut usize) -> Status;
    fn cuptiActivityFlushAll(flag: u32) -> Status;
    fn cuptiGetLastError() -> c_int;
}

library! {
    mod rocprofiler = Spec {
        name: "rocprofiler-sdk",
        vendor: Amd,
        files: &[("librocprofiler-sdk", &[1])],
        flags: &["FLAGS_rocm_dir"],
        wheel: None,
        describe: described_by!(rocprofiler_get_status_string),
    };
    use "rocprofiler-sdk/agent.h", "rocprofiler-sdk/buffer.h", "rocprofiler-sdk/buffer_tracing.h",
        "rocprofiler-sdk/callback_tracing.h", "rocprofiler-sdk/external_correlation.h", "rocprofiler-sdk/registration.h";
    const ROCPROFILER_AGENT_INFO_VERSION_0 = 1;
    const ROCPROFILER_AGENT_TYPE_GPU = 2;
    const ROCPROFILER_BUFFER_CATEGORY_TRACING = 1;
    const ROCPROFILER_BUFFER_POLICY_LOSSLESS = 2;
    const ROCPROFILER_BUFFER_TRACING_MEMORY_COPY = 10;
    const ROCPROFILER_BUFFER_TRACING_KERNEL_DISPATCH = 11;
    const ROCPROFILER_CALLBACK_PHASE_LOAD = 1;
    const ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT = 10;
    const ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER = 2;
    const ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_MEMORY_COPY = 10;
    const ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_KERNEL_DISPATCH = 11;
    const ROCPROFILER_MEMORY_COPY_HOST_TO_DEVICE = 2;
    const ROCPROFILER_MEMORY_COPY_DEVICE_TO_HOST = 3;
    const ROCPROFILER_MEMORY_COPY_DEVICE_TO_DEVICE = 4;
    struct rocprofiler_context_id_t { handle: u64 }
    struct rocprofiler_buffer_id_t { handle: u64 }
    struct rocprofiler_client_id_t { size: usize, name: *const c_char, handle: u32 }
    struct rocprofiler_tool_configure_result_t {
        size: usize, initialize: usize, finalize: usize, tool_data: usize,
    }
    struct rocprofiler_agent_v0_t {
        size: u64, id: u64, r#type: c_int, _properties: [u32; 67], logical_node_type_id: u32, _rest: [u32; 5],
    }
    struct rocprofiler_record_header_t { category: c_int, kind: c_int, payload: *const c_void }
    struct rocprofiler_async_correlation_id_t { internal: u64, external: u64 }
    struct rocprofiler_kernel_dispatch_info_t {
        size: u64, agent_id: u64, queue_id: u64, kernel_id: u64, dispatch_id: u64, _segments: [u32; 2],
        workgroup_size: [u32; 3], grid_size: [u32; 3], _rest: [u8; 56],
    }
    struct rocprofiler_buffer_tracing_kernel_dispatch_record_t {
        size: u64, kind: c_int, operation: c_int, correlation_id: rocprofiler_async_correlation_id_t, thread_id: u64,
        start_timestamp: u64, end_timestamp: u64, dispatch_info: rocprofiler_kernel_dispatch_info_t,
    }
    struct rocprofiler_buffer_tracing_memory_copy_record_t {
        size: u64, kind: c_int, operation: c_int, correlation_id: rocprofiler_async_correlation_id_t, thread_id: u64,
        start_timestamp: u64, end_timestamp: u64, dst_agent_id: u64, src_agent_id: u64, bytes: u64, _rest: [u64; 2],
    }
    struct rocprofiler_callback_tracing_record_t {
        _ids: [u64; 5], kind: c_int, operation: c_int, phase: c_int, payload: *const c_void,
    }
    struct rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t {
        size: u64, kernel_id: u64, code_object_id: u64, kernel_name: *const c_char, _rest: [u64; 7],
    }
    fn rocprofiler_get_status_string(status: c_int) -> *const c_char;
    fn rocprofiler_get_timestamp(nanos: *mut u64) -> Status;
    fn rocprofiler_create_context(context: *mut rocprofiler_context_id_t) -> Status;
    fn rocprofiler_start_context(context: rocprofiler_context_id_t) -> Status;
    fn rocprofiler_query_available_agents(
        version: c_int, callback: *const c_void, agent_bytes: usize, data: *mut c_void,
    ) -> Status;
    fn rocprofiler_create_buffer(
        context: rocprofiler_context_id_t, bytes: usize, watermark: usize, policy: c_int, callback: *const c_void,
        data: *mut c_void, buffer: *mut rocprofiler_buffer_id_t,
    ) -> Status;
    fn rocprofiler_flush_buffer(buffer: rocprofiler_buffer_id_t) -> Status;
    fn rocprofiler_configure_buffer_tracing_service(
        context: rocprofiler_context_id_t, kind: c_int, operations: *const c_int, count: usize,
        buffer: rocprofiler_buffer_id_t,
    ) -> Status;
    fn rocprofiler_configure_callback_tracing_service(
        context: rocprofiler_context_id_t, kind: c_int, operations: *const c_int, count: usize,
        callback: *const c_void, data: *mut c_void,
    ) -> Status;
    fn rocprofiler_configure_external_correlation_id_request_service(
        context: rocprofiler_context_id_t, kinds: *const c_int, count: usize, callback: *const c_void,
        data: *mut c_void,
    ) -> Status;
}
