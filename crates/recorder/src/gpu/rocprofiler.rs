//! ROCm's work, through rocprofiler-sdk. It takes its tools as the runtime starts, and serves several at once.
//! Nothing here may call HIP, which would deadlock during that start.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use oarlock_gpu::Error;
use oarlock_gpu::tables::rocprofiler::*;
use oarlock_trace::collect::{self, GpuWriter};
use oarlock_trace::spool::{Activity, Quota, Status};
use oarlock_trace::{Kind, Library};

use super::{ON_DEVICE, OTHER_COPY, Owner, TO_DEVICE, TO_HOST};
use crate::{bytes, lock};

const BUFFER_BYTES: usize = 1 << 20;
/// 1.x, of ROCm 7. Another major version lays records out differently.
const VERSIONS: Range<u32> = 10_000..20_000;
/// Copies have no queue, so they share a lane.
const COPY_STREAM: u32 = 0;

static OWNER: Owner = Owner::new();
/// Whether the SDK has called us.
static WAS_OFFERED: AtomicBool = AtomicBool::new(false);
/// The buffer's handle, while it may be flushed.
static BUFFER: Mutex<Option<u64>> = Mutex::new(None);
/// The number of each GPU, by its agent.
static DEVICES: Mutex<BTreeMap<u64, u32>> = Mutex::new(BTreeMap::new());
/// By id. They stay after a module is unloaded, since its work may be reported later.
static KERNELS: Mutex<BTreeMap<u64, Vec<u8>>> = Mutex::new(BTreeMap::new());

/// The SDK calls this in each library that `ROCP_TOOL_LIBRARIES` names. Null declines.
#[unsafe(no_mangle)]
unsafe extern "C" fn rocprofiler_configure(
    version: u32,
    _runtime_version: *const c_char,
    _priority: u32,
    client: *mut rocprofiler_client_id_t,
) -> *mut rocprofiler_tool_configure_result_t {
    WAS_OFFERED.store(true, Relaxed);
    if !collect::is_wanted(Quota::Gpu) {
        return null_mut();
    }
    if !VERSIONS.contains(&version) {
        collect::note(&format!("There are no GPU times: rocprofiler-sdk has version {}, not 1.", version / 10_000));
        return null_mut();
    }
    // SAFETY: the SDK passes the record of this tool.
    unsafe { (*client).name = c"Oarlock".as_ptr() };
    let size = size_of::<rocprofiler_tool_configure_result_t>();
    let (initialize, finalize) = (initialize as *const () as usize, finalize as *const () as usize);
    Box::leak(Box::new(rocprofiler_tool_configure_result_t { size, initialize, finalize, tool_data: 0 }))
}

/// A context that failed to start stays idle, so the SDK is told of no failure.
extern "C" fn initialize(_finalize: *const c_void, _: *mut c_void) -> c_int {
    match start() {
        Ok(buffer) => {
            *lock(&BUFFER) = Some(buffer);
            if OWNER.claim() {
                super::flush_periodically(|| _ = flush_finished(&lock(&BUFFER)));
            }
            update();
        }
        Err(error) => collect::note(&format!("There are no GPU times: {error}.")),
    }
    0
}

extern "C" fn finalize(_: *mut c_void) {
    if !OWNER.is_parent() {
        flush();
        *lock(&BUFFER) = None;
    }
}

fn start() -> Result<u64, Error> {
    let (mut context, mut buffer) = Default::default();
    // SAFETY: each call writes its one result, and the callbacks have the types that the SDK gives them.
    unsafe {
        let agent_bytes = size_of::<rocprofiler_agent_v0_t>();
        rocprofiler_query_available_agents(ROCPROFILER_AGENT_INFO_VERSION_0, add_agents as _, agent_bytes, null_mut())?;
        rocprofiler_create_context(&mut context)?;
        let context = || rocprofiler_context_id_t { handle: context.handle };
        let (watermark, policy) = (BUFFER_BYTES / 2, ROCPROFILER_BUFFER_POLICY_LOSSLESS);
        rocprofiler_create_buffer(context(), BUFFER_BYTES, watermark, policy, read as _, null_mut(), &mut buffer)?;
        let handle = buffer.handle;
        for kind in [ROCPROFILER_BUFFER_TRACING_KERNEL_DISPATCH, ROCPROFILER_BUFFER_TRACING_MEMORY_COPY] {
            rocprofiler_configure_buffer_tracing_service(
                context(),
                kind,
                null(),
                0,
                rocprofiler_buffer_id_t { handle },
            )?;
        }
        let kind = ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT;
        rocprofiler_configure_callback_tracing_service(context(), kind, null(), 0, add_kernel as _, null_mut())?;
        let kinds = [
            ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_KERNEL_DISPATCH,
            ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_MEMORY_COPY,
        ];
        let (kinds, count) = (kinds.as_ptr(), kinds.len());
        rocprofiler_configure_external_correlation_id_request_service(
            context(),
            kinds,
            count,
            on_call as _,
            null_mut(),
        )?;
        rocprofiler_start_context(context())?;
        Ok(handle)
    }
}

/// Tells recordings that have begun since.
pub fn update() {
    if !OWNER.is_parent() && lock(&BUFFER).is_some() {
        GpuWriter::with(|it| it.status(Status::Tracing));
    }
}

/// For a recording that ends now, or in a process where nothing will start the SDK.
pub fn note_absence() {
    let has_hip =
        || ["so", "so.6", "so.7"].iter().any(|end| Library::if_loaded(format!("libamdhip64.{end}")).is_some());
    if !WAS_OFFERED.load(Relaxed) && !OWNER.is_parent() && has_hip() {
        let note = "There are no times of AMD GPUs: rocprofiler-sdk did not start the recorder. It must be under \
                    ROCM_PATH, and the recording must begin before the first use of the GPU.";
        GpuWriter::with(|it| it.note(note));
    }
}

fn flush_finished(buffer: &Option<u64>) -> bool {
    // SAFETY: the buffer is ours.
    buffer.is_some_and(|handle| unsafe { rocprofiler_flush_buffer(rocprofiler_buffer_id_t { handle }) }.is_ok())
}

pub fn flush() {
    if !OWNER.is_parent() && flush_finished(&lock(&BUFFER)) {
        GpuWriter::with(|it| it.status(Status::Flushed));
    }
}

unsafe extern "C" fn add_agents(
    _: c_int,
    agents: *const &rocprofiler_agent_v0_t,
    count: usize,
    _: *mut c_void,
) -> c_int {
    // SAFETY: the SDK passes that many.
    let agents = (0..count).map(|index| unsafe { *agents.add(index) });
    let gpus = agents.filter(|agent| agent.r#type == ROCPROFILER_AGENT_TYPE_GPU);
    lock(&DEVICES).extend(gpus.map(|agent| (agent.id, agent.logical_node_type_id)));
    0
}

unsafe extern "C" fn add_kernel(record: rocprofiler_callback_tracing_record_t, _: *mut u64, _: *mut c_void) {
    if record.operation == ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER
        && record.phase == ROCPROFILER_CALLBACK_PHASE_LOAD
    {
        let kernel = record.payload.cast::<rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t>();
        // SAFETY: that is this operation's payload.
        let (id, symbol) = unsafe { ((*kernel).kernel_id, bytes((*kernel).kernel_name)) };
        lock(&KERNELS).insert(id, symbol.strip_suffix(b".kd").unwrap_or(symbol).to_owned());
    }
}

/// Runs on the thread that queues the work, and gives that an id.
unsafe extern "C" fn on_call(
    _thread: u64,
    _: rocprofiler_context_id_t,
    kind: c_int,
    _operation: c_int,
    _internal_id: u64,
    id: *mut u64,
    _: *mut c_void,
) -> c_int {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let correlation = NEXT.fetch_add(1, Relaxed);
    let is_copy = kind == ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_MEMORY_COPY;
    super::begin_call(correlation, if is_copy { b"queue copy" } else { b"dispatch" });
    collect::pop(correlation);
    // SAFETY: the SDK passes a place for the answer.
    unsafe { *id = correlation.into() };
    0
}

unsafe extern "C" fn read(
    _: rocprofiler_context_id_t,
    _: rocprofiler_buffer_id_t,
    headers: *const &rocprofiler_record_header_t,
    count: usize,
    _: *mut c_void,
    dropped: u64,
) {
    let (wall, own) = collect::read_both(collect::wall_nanos, || {
        let mut nanos = 0;
        // SAFETY: it writes one number.
        _ = unsafe { rocprofiler_get_timestamp(&mut nanos) };
        nanos
    });
    let on_wall_clock = |time: u64| if time == 0 || own == 0 { 0 } else { time.wrapping_add(wall).wrapping_sub(own) };
    let (devices, kernels) = (lock(&DEVICES), lock(&KERNELS));
    let activities: Vec<_> = (0..count)
        // SAFETY: the SDK passes that many.
        .filter_map(|index| unsafe { read_record(*headers.add(index), &devices, &kernels) })
        .map(|(kind, id, name, it)| {
            (kind, id, name, Activity { start: on_wall_clock(it.start), end: on_wall_clock(it.end), ..it })
        })
        .collect();
    GpuWriter::with(|writer| {
        writer.activities(&activities);
        writer.lost(dropped);
    });
}

/// # Safety
/// The header must be one of the SDK's.
unsafe fn read_record<'a>(
    header: &rocprofiler_record_header_t,
    devices: &BTreeMap<u64, u32>,
    kernels: &'a BTreeMap<u64, Vec<u8>>,
) -> Option<(Kind, u32, &'a [u8], Activity)> {
    match (header.category, header.kind) {
        (ROCPROFILER_BUFFER_CATEGORY_TRACING, ROCPROFILER_BUFFER_TRACING_KERNEL_DISPATCH) => {
            // SAFETY: the header tells the payload's type.
            let it = unsafe {
                header.payload.cast::<rocprofiler_buffer_tracing_kernel_dispatch_record_t>().read_unaligned()
            };
            let (info, start, end) = (it.dispatch_info, it.start_timestamp, it.end_timestamp);
            // HSA counts a grid in threads.
            let grid = [0, 1, 2].map(|axis| info.grid_size[axis].div_ceil(info.workgroup_size[axis].max(1)));
            let (device, stream) = (*devices.get(&info.agent_id)?, info.queue_id as u32);
            let name = kernels.get(&info.kernel_id).map_or(&b"unknown kernel"[..], Vec::as_slice);
            let activity = Activity { device, stream, start, end, grid, bytes: 0 };
            Some((Kind::GpuKernel, it.correlation_id.external as u32, name, activity))
        }
        (ROCPROFILER_BUFFER_CATEGORY_TRACING, ROCPROFILER_BUFFER_TRACING_MEMORY_COPY) => {
            // SAFETY: as above.
            let it =
                unsafe { header.payload.cast::<rocprofiler_buffer_tracing_memory_copy_record_t>().read_unaligned() };
            let name = match it.operation {
                ROCPROFILER_MEMORY_COPY_HOST_TO_DEVICE => TO_DEVICE,
                ROCPROFILER_MEMORY_COPY_DEVICE_TO_HOST => TO_HOST,
                ROCPROFILER_MEMORY_COPY_DEVICE_TO_DEVICE => ON_DEVICE,
                _ => OTHER_COPY,
            };
            let device = *devices.get(&it.src_agent_id).or(devices.get(&it.dst_agent_id))?;
            let (start, end, bytes) = (it.start_timestamp, it.end_timestamp, it.bytes);
            let activity = Activity { device, stream: COPY_STREAM, start, end, grid: [0; 3], bytes };
            Some((Kind::GpuCopy, it.correlation_id.external as u32, name, activity))
        }
        _ => None,
    }
}
