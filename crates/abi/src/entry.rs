//! How a compiled kernel is called, and how it calls back.

/// Raised whenever generated code of one version could not run under a runtime of another.
pub const VERSION: u32 = 2;

/// The one symbol that a kernel's object exports.
pub const ENTRY_SYMBOL: &str = "oarlock_run";

/// The alignment of the scratch arena, in bytes.
pub const SCRATCH_ALIGN: usize = 4096;

/// Runs programs `begin..end` in rising order. The kernel chooses which axis of the grid varies fastest. One that
/// waits, and every report, gives the program with ids `(x, y, z)` the number `x + grid[0] * (y + grid[1] * z)`.
///
/// An empty range applies what the thread has put off; see [`crate::KernelInfo::defers_updates`].
///
/// `fresh` is 0 only if this thread's last use of `scratch` was for the same launch, so that the kernel
/// may reuse what it left there. Returns 0, or 1 as soon as a helper has asked the kernel to stop.
pub type Entry =
    unsafe extern "C" fn(context: *const Context, begin: u64, end: u64, scratch: *mut u8, fresh: u64) -> u32;

/// Every helper takes five words and returns one; unused words are 0.
pub type HelperFn = unsafe extern "C" fn(context: *const Context, u64, u64, u64, u64, u64) -> u64;

/// A service of the runtime. The discriminant indexes [`Context::helpers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Helper {
    /// `(site, program, lane, values)`: one lane reached a [`crate::Site`]. `lane` is the row-major index in
    /// the tile and `values` points to one zero-extended word per value. Non-zero asks the kernel to stop.
    Report,
    /// `(function, a, b, c, d)`: a function of the scalar library, on bit patterns.
    Math,
    /// `()`: a monotonic time in nanoseconds.
    Clock,
    /// `(polling, iteration)`: called after each iteration of a loop that may wait for another program, with its
    /// [`Polling`]. Iterations count from 1; the first release's code passes two zeros. Non-zero asks the kernel to
    /// stop, since the program that it waits for may have failed.
    Wait,
}

impl Helper {
    pub const ALL: [Helper; 4] = [Helper::Report, Helper::Math, Helper::Clock, Helper::Wait];
}

/// What a loop does besides polling memory that other programs write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Polling {
    /// It computes or stores too, as one that takes tiles from a queue.
    WhileWorking,
    /// It may give up, by a count or a clock.
    Bounded,
    /// Nothing: only a write from elsewhere can end it.
    Only,
}

impl Polling {
    pub const ALL: [Polling; 3] = [Polling::WhileWorking, Polling::Bounded, Polling::Only];
}

/// What all programs of a launch share. Generated code reads it by offset.
#[repr(C)]
pub struct Context {
    /// One word per parameter: an address, or a scalar's bits in the low bytes.
    pub arguments: *const u64,
    pub grid: [u32; 3],
    /// Non-zero when the launch writes far more than the caches hold, so that stores may bypass them.
    pub streaming: u32,
    pub helpers: [HelperFn; Helper::ALL.len()],
    /// The runtime's own state, for its helpers.
    pub host: *const std::ffi::c_void,
    /// How much of the last-level cache a thread may fill with the packed panels of one operand.
    pub cache_bytes: u64,
    /// [`Context::ZERO_BYTES`] of zeros, which a load that is masked off may read instead.
    pub zeros: *const u8,
    /// [`Context::LOCKS`] spin locks, under which a kernel may update memory in place of atomics. Each is a `u32` that is
    /// 0 when free, and they lie [`Context::LOCK_BYTES`] apart. Null if the hardware's atomics must be used.
    pub locks: *const u8,
}

impl Context {
    pub const ZERO_BYTES: usize = 256 << 10;
    pub const LOCKS: usize = 2048;
    pub const LOCK_BYTES: usize = 64;
    /// Lock `address / LOCKED_BYTES % LOCKS` guards the element that starts at `address`.
    pub const LOCKED_BYTES: usize = 4096;
}
