//! The self-tests, each given the few calls that differ between vendors.

use std::ffi::{CString, c_char, c_int};
use std::ptr::null;

use crate::error::Result;
use crate::library::{Finally, out, text_in};
use crate::{Build, Error, Gpu, Handle, Kernel, Queue, Target, Vendor, driver};

/// The first device, if the machine has a driver and a device.
fn first_gpu(vendor: Vendor) -> Result<Option<&'static Gpu>> {
    match Gpu::get(vendor, 0) {
        Err(Error::NoLibrary(_) | Error::NoDevice(_)) => Ok(None),
        gpu => gpu.map(Some),
    }
}

/// Puts `inputs` on the device, lets `work` write as many floats as `result` holds, and fetches those.
fn on_device(
    gpu: &'static Gpu,
    inputs: &[f32],
    result: &mut [f32],
    work: impl FnOnce(&Queue, *const f32, *mut f32) -> Result,
) -> Result {
    let queue = Queue::on_default_stream(gpu)?;
    let from = queue.allocate(size_of_val(inputs) + size_of_val(result))?;
    let _free = Finally(|| unsafe { queue.free(from) });
    let to = from + size_of_val(inputs) as u64;
    unsafe { queue.zero(to, size_of_val(result)).and(queue.upload(from, inputs)) }?;
    work(&queue, from as _, to as _)?;
    unsafe { queue.download(result, to) }
}

fn expect(
    vendor: Vendor,
    what: &str,
    inputs: &[f32],
    expected: [f32; 4],
    work: impl FnOnce(&Queue, *const f32, *mut f32) -> Result,
) -> Result<String> {
    let gpu = first_gpu(vendor)?.ok_or_else(|| Error::NoDevice(format!("{what} needs a device")))?;
    let mut result = [0.0; 4];
    on_device(gpu, inputs, &mut result, work)?;
    if result != expected {
        return Err(Error::Wrong(format!("{what} gave {result:?}, not {expected:?}")));
    }
    Ok(format!("ran {what}"))
}

/// Makes a handle, and the guard that destroys it.
pub fn owned(
    create: impl FnOnce(*mut Handle) -> Result,
    destroy: unsafe fn(Handle) -> Result,
) -> Result<(Handle, impl Drop)> {
    let handle = out(create)?;
    Ok((handle, Finally(move || unsafe { destroy(handle) })))
}

pub fn driver_version(vendor: Vendor) -> Result<String> {
    Ok(driver::of(vendor).version()?.to_string())
}

pub fn copy(vendor: Vendor) -> Result<String> {
    if Gpu::count(vendor)? == 0 {
        return Err(Error::NoDevice("it finds no device".into()));
    }
    let values = [1.0, 2.0, 3.0, 4.0];
    expect(vendor, "a copy", &values, values, |queue, from, to| unsafe { queue.copy(to as u64, from as u64, 16) })
}

/// `multiply` gets two column-major 2×2 matrices, and the place for their product.
pub fn gemm(vendor: Vendor, multiply: impl FnOnce(*const f32, *const f32, *mut f32) -> Result) -> Result<String> {
    let inputs = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0];
    expect(vendor, "a GEMM", &inputs, [23.0, 34.0, 31.0, 46.0], |_, a, c| multiply(a, a.wrapping_add(4), c))
}

pub fn relu(vendor: Vendor, apply: impl FnOnce(Handle, Handle) -> Result) -> Result<String> {
    let apply = |_: &Queue, x, y| apply(Handle(x as usize), Handle(y as usize));
    expect(vendor, "an activation", &[-1.0, 2.0, -3.0, 4.0], [0.0, 2.0, 0.0, 4.0], apply)
}

pub struct Collectives {
    pub create: unsafe fn(*mut Handle, c_int, *const c_int) -> Result,
    pub destroy: unsafe fn(Handle) -> Result,
    pub all_reduce: unsafe fn(Handle, Handle, usize, c_int, c_int, Handle, Handle) -> Result,
    pub float: c_int,
    pub sum: c_int,
}

pub fn all_reduce(vendor: Vendor, api: Collectives) -> Result<String> {
    let values = [1.0, 2.0, 3.0, 4.0];
    expect(vendor, "a one-rank all-reduce", &values, values, |queue, from, to| unsafe {
        let (group, _group) = owned(|group| (api.create)(group, 1, &0), api.destroy)?;
        (api.all_reduce)(Handle(from as usize), Handle(to as usize), 4, api.float, api.sum, group, Handle::default())?;
        queue.synchronize()
    })
}

/// Both libraries number their versions alike, and changed how at 2.9.
pub fn collectives_version(get: unsafe fn(*mut c_int) -> Result) -> Result<String> {
    let number = out(|number| unsafe { get(number) })?;
    let major = if number < 10_000 { 1000 } else { 10_000 };
    Ok(format!("{}.{}.{}", number / major, number % major / 100, number % 100))
}

type CreateGenerator = unsafe fn(*mut Handle, c_int) -> Result;

pub struct Generators {
    pub create: CreateGenerator,
    /// One that needs no device.
    pub create_on_host: Option<CreateGenerator>,
    pub destroy: unsafe fn(Handle) -> Result,
    pub uniform: unsafe fn(Handle, *mut f32, usize) -> Result,
    pub kind: c_int,
}

pub fn random(vendor: Vendor, api: Generators) -> Result<String> {
    const COUNT: usize = 4096;
    let generate = |create: CreateGenerator, to| unsafe {
        let (generator, _generator) = owned(|generator| create(generator, api.kind), api.destroy)?;
        (api.uniform)(generator, to, COUNT)
    };
    let mut numbers = [0.0; COUNT];
    let place = match (first_gpu(vendor)?, api.create_on_host) {
        (Some(gpu), _) => on_device(gpu, &[], &mut numbers, |_, _, to| generate(api.create, to)).map(|()| "device")?,
        (None, Some(create)) => generate(create, numbers.as_mut_ptr()).map(|()| "host")?,
        (None, None) => return Err(Error::NoDevice("drawing random numbers needs a device".into())),
    };
    // Each quarter expects 1024, give or take 28.
    let quarters =
        [0.0, 1.0, 2.0, 3.0].map(|low| numbers.iter().filter(|&&x| low < x * 4.0 && x * 4.0 <= low + 1.0).count());
    if quarters.iter().sum::<usize>() != COUNT || quarters.iter().any(|count| count.abs_diff(COUNT / 4) > 200) {
        return Err(Error::Wrong(format!("of {COUNT} uniform numbers, the quarters of (0, 1] got {quarters:?}")));
    }
    Ok(format!("drew random numbers on the {place}"))
}

type Strings = *const *const c_char;
type Fetch = (unsafe fn(Handle, *mut usize) -> Result, unsafe fn(Handle, *mut u8) -> Result);

pub struct Compiler {
    pub create: unsafe fn(*mut Handle, *const c_char, *const c_char, c_int, Strings, Strings) -> Result,
    pub destroy: unsafe fn(*mut Handle) -> Result,
    pub compile: unsafe fn(Handle, c_int, Strings) -> Result,
    pub log: Fetch,
    pub image: Fetch,
}

pub fn compiler_version(get: unsafe fn(*mut c_int, *mut c_int) -> Result) -> Result<String> {
    let (mut major, mut minor) = (0, 0);
    unsafe { get(&mut major, &mut minor) }.map(|()| format!("{major}.{minor}"))
}

/// Compiles for the first device and runs the result, or else compiles for `fallback`.
pub fn compile(vendor: Vendor, fallback: Target, api: Compiler) -> Result<String> {
    let source = cr#"extern "C" __global__ void twice(const float *x, float *y, void *, void *) {
        y[threadIdx.x] = 2 * x[threadIdx.x];
    }"#;
    let gpu = first_gpu(vendor)?;
    let target = gpu.map_or(fallback, |gpu| gpu.target.clone());
    let option = CString::new(match &target {
        Target::Cuda(sm) => format!("--gpu-architecture=sm_{sm}"),
        Target::Hip(name) => format!("--offload-arch={name}"),
    });
    let option = option.map_err(|error| Error::Wrong(error.to_string()))?;

    let program =
        out(|program| unsafe { (api.create)(program, source.as_ptr(), c"twice".as_ptr(), 0, null(), null()) })?;
    let _program = Finally(|| unsafe { (api.destroy)(&mut { program }) });
    let fetch = |(length, content): Fetch| {
        let mut bytes = vec![0; out(|bytes| unsafe { length(program, bytes) })? + 1];
        unsafe { content(program, bytes.as_mut_ptr()) }.map(|()| bytes)
    };
    unsafe { (api.compile)(program, 1, &option.as_ptr()) }
        .map_err(|error| Error::Wrong(format!("{error}\n{}", text_in(&fetch(api.log).unwrap_or_default()))))?;
    let image = fetch(api.image)?;
    let build = Build { name: "twice".into(), parameters: vec![8, 8], threads: 4, cluster: 1, ..Build::default() };
    build.check(&image)?;
    if gpu.is_none() {
        return Ok(format!("compiled a kernel for {target}"));
    }
    let what = format!("a kernel that it compiled for {target}");
    expect(vendor, &what, &[1.0, 2.0, 3.0, 4.0], [2.0, 4.0, 6.0, 8.0], |queue, x, y| unsafe {
        queue.launch(&Kernel::load(queue, &image, None, build)?, [1, 1, 1], &[x as u64, y as u64], 0)
    })
}
