//! CUDA's work, through CUPTI. Callbacks record each call that queues work, and activity records tell when it ran.
//!
//! CUPTI serves one client. A program's own profiler comes first: we let go before it subscribes, and stay away.

use std::collections::BTreeSet;
use std::ffi::{CString, c_char, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::sync::{Mutex, OnceLock};

use oarlock_gpu::tables::cuda;
use oarlock_gpu::tables::cupti::*;
use oarlock_gpu::{Error, Handle};
use oarlock_trace::collect::{self, GpuWriter};
use oarlock_trace::spool::{Activity, Quota, Status};
use oarlock_trace::{Kind, Library};

use super::{ON_DEVICE, OTHER_COPY, Owner, TO_DEVICE, TO_HOST};
use crate::imports::{Callers, Hook};
use crate::{bytes, lock, other_tool};

const BUFFER_BYTES: usize = 2 << 20;
/// Those of CUDA 12 and 13. A record holds a pointer, so one that was laid out anew could crash the program.
const VERSIONS: Range<u32> = 18..140_000;
/// Beyond the id of any function of the driver.
const MOST_CALLBACKS: usize = 2048;
const ACTIVITIES: [c_int; 4] = [
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
    CUPTI_ACTIVITY_KIND_MEMCPY,
    CUPTI_ACTIVITY_KIND_MEMCPY2,
    CUPTI_ACTIVITY_KIND_MEMSET,
];

/// What a function of the driver means to us.
#[derive(Clone, Copy)]
enum Role {
    Queues,
    BeginsCapture,
    EndsCapture,
    StartsProfiler,
    StopsProfiler,
    DestroysContext,
}

/// By the start of its name, since each has several versions and each CUDA adds more.
const ROLES: [(&[u8], Role); 12] = [
    (b"cuLaunchKernel", Role::Queues),
    (b"cuLaunchCooperativeKernel", Role::Queues),
    (b"cuGraphLaunch", Role::Queues),
    (b"cuMemcpy", Role::Queues),
    (b"cuMemset", Role::Queues),
    (b"cuStreamBeginCapture", Role::BeginsCapture),
    (b"cuStreamEndCapture", Role::EndsCapture),
    (b"cuProfilerStart", Role::StartsProfiler),
    (b"cuProfilerStop", Role::StopsProfiler),
    (b"cuCtxDestroy", Role::DestroysContext),
    (b"cuDevicePrimaryCtxReset", Role::DestroysContext),
    (b"cuDevicePrimaryCtxRelease", Role::DestroysContext),
];

struct State {
    subscriber: Option<Handle>,
    /// The profiler that CUPTI is left to.
    other_client: Option<String>,
}

static STATE: Mutex<State> = Mutex::new(State { subscriber: None, other_client: None });
static OWNER: Owner = Owner::new();
/// By callback id: a place in [`ROLES`], from 1.
static ROLE_OF: [AtomicU8; MOST_CALLBACKS] = [const { AtomicU8::new(0) }; MOST_CALLBACKS];
/// Streams that are being captured into graphs. Waiting for the device would spoil those.
static CAPTURES: AtomicU32 = AtomicU32::new(0);
/// CUPTI has shut itself down, and any call would start it again.
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// The path of our copy of CUPTI, once it has subscribed. The driver then refuses any other copy: CUPTI 13 keeps hold of
/// it even after `cuptiFinalize`.
pub static ATTACHED: OnceLock<CString> = OnceLock::new();

/// The addresses of the buffers that CUPTI has from us.
static LENT: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// `cuInit` calls this in the library that `CUDA_INJECTION64_PATH` names.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    if !OWNER.is_parent() && collect::is_wanted(Quota::Gpu) {
        start();
    }
    1
}

/// Starts or stops, as the recordings require. A driver that starts later calls [`InitializeInjection`].
pub fn update() {
    if OWNER.is_parent() {
        return;
    }
    if !collect::is_wanted(Quota::Gpu) {
        return stop(&mut lock(&STATE));
    }
    // SAFETY: it writes one number, and does not start the driver.
    if has_driver() && unsafe { cuda::cuDeviceGetCount(&mut 0) }.is_ok() {
        start();
    }
}

/// CUPTI 13 overflows the stack if it cannot open the driver by this name.
fn has_driver() -> bool {
    Library::if_loaded("libcuda.so.1").is_some()
}

fn start() {
    extern "C" fn at_exit() {
        if !OWNER.is_parent() {
            stop(&mut lock(&STATE));
        }
    }
    let mut state = lock(&STATE);
    if state.subscriber.is_none() {
        match subscribe(&state) {
            Ok(subscriber) => state.subscriber = Some(subscriber),
            Err(reason) => return GpuWriter::with(|it| it.note(&format!("There are no GPU times: {reason}"))),
        }
        // Handlers run last to first, so this one comes before CUPTI's own.
        if OWNER.claim() {
            // SAFETY: this library is never unloaded.
            unsafe { libc::atexit(at_exit) };
            super::flush_periodically(flush_finished);
        }
    }
    GpuWriter::with(|it| it.status(Status::Tracing));
    drop(state);
    watch_other_clients();
}

fn injected_tool() -> Option<String> {
    other_tool("CUDA_INJECTION64_PATH").map(|tool| tool.display().to_string())
}

/// The driver starts such a tool in our place, so nothing else would say why there are no times.
pub fn note_injected_tool() {
    if injected_tool().is_some() && !OWNER.is_parent() && collect::is_wanted(Quota::Gpu) {
        start();
    }
}

fn subscribe(state: &State) -> Result<Handle, String> {
    if let Some(client) = state.other_client.clone().or_else(injected_tool) {
        return Err(format!("CUPTI serves one profiler, and was left to {client}."));
    }
    if HAS_FAILED.load(Relaxed) || !has_driver() {
        return Err("CUPTI has failed, or the driver is not loaded as libcuda.so.1.".into());
    }
    let reason = |error| match error {
        Error::NoLibrary(_) => "CUPTI was not found. Install nvidia-cuda-cupti, or set FLAGS_cupti_dir.".into(),
        Error::Call { status: CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED, .. } => {
            "CUPTI serves one profiler, and another has it, such as nsys, ncu or torch.profiler.".into()
        }
        Error::Call { .. } => {
            let path = LIBRARY.load().map(|it| it.path.display().to_string()).unwrap_or_default();
            format!("{error}, in {path}. If that does not suit the driver, set FLAGS_cupti_dir.")
        }
        error => error.to_string(),
    };
    let (mut version, mut subscriber) = (0, Handle(0));
    // SAFETY: each call writes its one result, and the callbacks have the types that CUPTI gives them.
    unsafe {
        cuptiGetVersion(&mut version).map_err(reason)?;
        if !VERSIONS.contains(&version) {
            return Err(format!("CUPTI has version {version}, and Oarlock reads those of CUDA 12 and 13."));
        }
        cuptiSubscribe(&mut subscriber, on_call as _, null_mut()).map_err(reason)?;
        if let Ok(path) = CString::new(LIBRARY.load().map_err(reason)?.path.as_os_str().as_bytes()) {
            _ = ATTACHED.set(path);
        }
        enable(subscriber).inspect_err(|_| unsubscribe(subscriber)).map_err(reason)?;
    }
    Ok(subscriber)
}

unsafe fn enable(subscriber: Handle) -> Result<(), Error> {
    extern "C" fn now() -> u64 {
        collect::wall_nanos()
    }
    // SAFETY: as for `subscribe`.
    unsafe {
        // This is CUPTI's default clock, but an earlier client may have set another.
        cuptiActivityRegisterTimestampCallback(now as _)?;
        cuptiActivityRegisterCallbacks(lend_buffer as _, read_buffer as _)?;
        let mut enabled = 0;
        for (id, role) in ROLE_OF.iter().enumerate().skip(1) {
            let mut name = std::ptr::null();
            if cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id as u32, &mut name)? == 0
                && let Some(place) = ROLES.iter().position(|(start, _)| bytes(name).starts_with(start))
            {
                role.store(place as u8 + 1, Relaxed);
                // A function that this driver lacks is never called.
                enabled += cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id as u32).map_or(0, |()| 1);
            }
        }
        if enabled == 0 {
            return Err(Error::BadLibrary(
                "CUPTI names none of the driver's functions, or will not report them.".into(),
            ));
        }
        // Early releases of CUDA 12 have no such callback.
        _ = cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR as u32);
        // The next client must not find the errors of those tries.
        cuptiGetLastError()?;
        ACTIVITIES.into_iter().try_for_each(|kind| cuptiActivityEnable(kind))
    }
}

/// `cuptiFinalize` is left out, since it is safe only while no other thread uses CUDA.
fn unsubscribe(subscriber: Handle) {
    // SAFETY: the subscription is ours.
    unsafe {
        ACTIVITIES.into_iter().for_each(|kind| _ = cuptiActivityDisable(kind));
        _ = cuptiUnsubscribe(subscriber);
    }
}

fn stop(state: &mut State) {
    if let Some(subscriber) = state.subscriber.take().filter(|_| !HAS_FAILED.load(Relaxed)) {
        // SAFETY: the subscription is ours. A buffer that came after the flush would go to the next client.
        ACTIVITIES.into_iter().for_each(|kind| _ = unsafe { cuptiActivityDisable(kind) });
        flush_all();
        // SAFETY: as above.
        _ = unsafe { cuptiUnsubscribe(subscriber) };
        CAPTURES.store(0, Relaxed);
    }
}

/// Also delivers work that has not ended, which is then counted as lost.
fn flush_all() {
    // SAFETY: our callbacks are registered.
    match unsafe { cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED as u32) } {
        Ok(()) => GpuWriter::with(|it| it.status(Status::Flushed)),
        Err(error) => GpuWriter::with(|it| it.note(&format!("Some GPU times may be missing: {error}."))),
    }
}

fn is_tracing(state: &State) -> bool {
    state.subscriber.is_some() && !HAS_FAILED.load(Relaxed)
}

fn flush_finished() {
    let state = lock(&STATE);
    if is_tracing(&state) && CAPTURES.load(Relaxed) == 0 {
        // SAFETY: our callbacks are registered. In this mode, nothing that this thread does can spoil a capture.
        unsafe {
            _ = cuda::cuThreadExchangeStreamCaptureMode(&mut { cuda::CU_STREAM_CAPTURE_MODE_RELAXED });
            _ = cuptiActivityFlushAll(0);
        }
    }
}

pub fn flush(wait: bool) {
    if OWNER.is_parent() || !is_tracing(&lock(&STATE)) {
        return;
    }
    if wait && CAPTURES.load(Relaxed) == 0 {
        // SAFETY: it takes nothing. It fails if this thread has no context, or with an error that the program's own
        // next call gets too.
        _ = unsafe { cuda::cuCtxSynchronize() };
    }
    let state = lock(&STATE);
    if is_tracing(&state) {
        flush_all();
    }
}

pub fn leave_to(client: &str) {
    if OWNER.is_parent() {
        return;
    }
    let mut state = lock(&STATE);
    if state.subscriber.is_some() {
        stop(&mut state);
        GpuWriter::with(|it| it.note(&format!("GPU times end where {client} began, since CUPTI serves one profiler.")));
    }
    state.other_client = Some(client.into());
}

/// Has libraries that link CUPTI, as PyTorch's do, tell us before they take it. Python tells us of those that load it.
pub fn watch_other_clients() {
    static TAKERS: [Hook; 4] = [
        Hook::new(c"cuptiSubscribe"),
        Hook::new(c"cuptiSubscribe_v2"),
        Hook::new(c"cuptiActivityRegisterCallbacks"),
        Hook::new(c"cuptiActivityRegisterTimestampCallback"),
    ];
    /// None of them takes more than these words.
    unsafe extern "C" fn take<const INDEX: usize>(a: usize, b: usize, c: usize, d: usize) -> c_int {
        leave_to("torch.profiler or another profiler in the program");
        // SAFETY: the arguments are passed on in the registers that they came in.
        unsafe { TAKERS[INDEX].original::<unsafe extern "C" fn(usize, usize, usize, usize) -> c_int>()(a, b, c, d) }
    }
    // Also before we subscribe: their call may start the driver, and we must not then enter CUPTI from within it.
    if OWNER.is_parent() || !collect::is_wanted(Quota::Gpu) {
        return;
    }
    for (hook, ours) in TAKERS.iter().zip([take::<0> as *const (), take::<1> as _, take::<2> as _, take::<3> as _]) {
        // SAFETY: see `take`.
        unsafe { hook.redirect(Callers::Others, Some(ours)) };
    }
}

unsafe extern "C" fn on_call(_: *mut c_void, domain: c_int, id: u32, data: *const c_void) {
    /// `CUpti_StateData`.
    #[repr(C)]
    struct Failure(c_int, *const c_char);

    if domain == CUPTI_CB_DOMAIN_STATE {
        HAS_FAILED.store(true, Relaxed);
        // SAFETY: that is what this domain passes.
        let Some(&Failure(status, message)) = (unsafe { data.cast::<Failure>().as_ref() }) else { return };
        // SAFETY: it is null or a string.
        let message = String::from_utf8_lossy(unsafe { bytes(message) });
        return collect::note(&format!("GPU times end where CUPTI failed, with status {status}: {message}"));
    }
    let place = ROLE_OF.get(id as usize).and_then(|place| place.load(Relaxed).checked_sub(1));
    let (CUPTI_CB_DOMAIN_DRIVER_API, Some(place)) = (domain, place) else { return };
    // SAFETY: that is what the driver's domain passes.
    let call = unsafe { &*data.cast::<CUpti_CallbackData>() };
    match (ROLES[usize::from(place)].1, call.callbackSite == CUPTI_API_ENTER) {
        // SAFETY: the name is a static string.
        (Role::Queues, true) => super::begin_call(call.correlationId, unsafe { bytes(call.functionName) }),
        (Role::Queues, false) => collect::pop(call.correlationId),
        (Role::BeginsCapture, true) => _ = CAPTURES.fetch_add(1, Relaxed),
        (Role::EndsCapture, false) => _ = CAPTURES.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)),
        (Role::StartsProfiler, false) => collect::set_capturing(true),
        (Role::StopsProfiler, true) => collect::set_capturing(false),
        // SAFETY: our callbacks are registered.
        (Role::DestroysContext, true) => _ = unsafe { cuptiActivityFlushAll(0) },
        _ => {}
    }
}

/// With no buffer, CUPTI drops records and counts them.
unsafe extern "C" fn lend_buffer(buffer: *mut *mut c_void, size: *mut usize, most_records: *mut usize) {
    // SAFETY: CUPTI passes places for the answers. `calloc` aligns as it requires, and an earlier client may have
    // promised it zeros.
    unsafe {
        (*buffer, *size, *most_records) = (libc::calloc(1, BUFFER_BYTES), BUFFER_BYTES, 0);
        lock(&LENT).insert(*buffer as usize);
    }
}

unsafe extern "C" fn read_buffer(context: Handle, stream: u32, buffer: *mut u8, _: usize, used: usize) {
    // A client that never subscribed may have left buffers of its own with CUPTI.
    if !lock(&LENT).remove(&(buffer as usize)) {
        return;
    }
    let (mut record, mut activities, mut dropped) = (null_mut(), vec![], 0);
    // SAFETY: the buffer is one of ours, and CUPTI steps through the records that it wrote there.
    unsafe {
        let end = loop {
            match if used == 0 { break None } else { cuptiActivityGetNextRecord(buffer, used, &mut record) } {
                Ok(()) => activities.extend(read_record(record)),
                Err(Error::Call { status: CUPTI_ERROR_MAX_LIMIT_REACHED, .. }) => break None,
                Err(error) => break Some(error),
            }
        };
        _ = cuptiActivityGetNumDroppedRecords(context, stream, &mut dropped);
        GpuWriter::with(|writer| {
            writer.activities(&activities);
            writer.lost(dropped as u64);
            end.inspect(|error| writer.note(&format!("Some GPU times are missing: {error}.")));
        });
        libc::free(buffer.cast());
    }
}

/// # Safety
/// `record` must be one of CUPTI's. A kernel's name lives as long as that.
unsafe fn read_record<'a>(record: *const c_void) -> Option<(Kind, u32, &'a [u8], Activity)> {
    /// All kinds have these fields, each in places of its own.
    macro_rules! read {
        ($it:ident, $kind:expr, $name:expr, $field:ident: $value:expr) => {{
            let (device, stream, start, end) = ((*$it).deviceId, (*$it).streamId, (*$it).start, (*$it).end);
            let activity = Activity { device, stream, start, end, $field: $value, ..Activity::default() };
            Some(($kind, (*$it).correlationId, $name, activity))
        }};
    }
    // SAFETY: a record starts with its kind, which tells its type.
    unsafe {
        match *record.cast::<c_int>() {
            CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL => {
                let it = record.cast::<CUpti_ActivityKernel9>();
                read!(it, Kind::GpuKernel, bytes((*it).name), grid: [(*it).gridX, (*it).gridY, (*it).gridZ])
            }
            CUPTI_ACTIVITY_KIND_MEMCPY => {
                let it = record.cast::<CUpti_ActivityMemcpy5>();
                let name = match c_int::from((*it).copyKind) {
                    CUPTI_ACTIVITY_MEMCPY_KIND_HTOD => TO_DEVICE,
                    CUPTI_ACTIVITY_MEMCPY_KIND_DTOH => TO_HOST,
                    CUPTI_ACTIVITY_MEMCPY_KIND_DTOD | CUPTI_ACTIVITY_MEMCPY_KIND_PTOP => ON_DEVICE,
                    _ => OTHER_COPY,
                };
                read!(it, Kind::GpuCopy, name, bytes: (*it).bytes)
            }
            CUPTI_ACTIVITY_KIND_MEMCPY2 => {
                let it = record.cast::<CUpti_ActivityMemcpyPtoP4>();
                read!(it, Kind::GpuCopy, b"copy between devices", bytes: (*it).bytes)
            }
            CUPTI_ACTIVITY_KIND_MEMSET => {
                let it = record.cast::<CUpti_ActivityMemset4>();
                read!(it, Kind::GpuCopy, b"fill", bytes: (*it).bytes)
            }
            _ => None,
        }
    }
}
