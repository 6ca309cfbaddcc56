//! A cubin or hsaco on a device, and why one cannot be put there.

use std::ffi::CString;
use std::sync::PoisonError;

use serde::Deserialize;

use crate::device::beside_capture;
use crate::error::Result;
use crate::image::Image;
use crate::{Error, Gpu, Handle, Queue, TensorMap, Version};

/// How to launch an image. Bundles store it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Build {
    pub name: String,
    /// The bytes of each parameter, but for Triton's two scratch pointers.
    pub parameters: Vec<u32>,
    pub threads: u32,
    pub shared_bytes: u32,
    /// The blocks that make one program.
    pub cluster: u32,
    /// Global memory that each block needs for itself.
    pub scratch_bytes: u64,
    pub cooperative: bool,
    /// Whether it may start before the stream's previous kernel has ended.
    pub overlaps_previous: bool,
}

impl Build {
    /// Fails unless `image` takes just the parameters that a launch would pass.
    pub fn check(&self, image: &[u8]) -> Result {
        self.read(image).map(drop)
    }

    fn read(&self, image: &[u8]) -> Result<Image> {
        let name = &self.name;
        let refuse = |reason| Error::Image(format!("the GPU code of kernel {name} cannot be used: {reason}"));
        let image = Image::read(image, name).map_err(refuse)?;
        let passed = [&self.parameters[..], &[8, 8]].concat();
        if image.parameters != passed {
            let taken = &image.parameters;
            return Err(refuse(format!("it takes parameters of {taken:?} bytes, but a launch would pass {passed:?}")));
        }
        let is_known = |&bytes: &u32| (1..=8).contains(&bytes) || bytes as usize == size_of::<TensorMap>();
        if self.threads == 0 || self.cluster == 0 || !passed.iter().all(is_known) {
            return Err(refuse(format!("{self:?} is no way to launch it")));
        }
        Ok(image)
    }
}

pub struct Kernel {
    pub build: Build,
    pub gpu: &'static Gpu,
    pub(crate) function: Handle,
}

impl Kernel {
    /// `bytes` is native code, and is trusted. `ptx` is what a cubin was assembled from, for a later GPU's driver.
    pub fn load(queue: &Queue, bytes: &[u8], ptx: Option<&[u8]>, build: Build) -> Result<Kernel> {
        let gpu = queue.gpu;
        let image = build.read(bytes)?;
        let is_earlier = image.target.as_ref().is_some_and(|target| gpu.target.compiles_ptx_of().contains(target));
        let ptx = ptx.filter(|_| is_earlier).map(|text| [text, b"\0"].concat());
        if ptx.is_none() {
            check_suits(gpu, &image, &build.name)?;
        }
        let bytes = ptx.as_deref().unwrap_or(bytes);
        check_fits(gpu, &build, "bytes of shared memory", build.shared_bytes, gpu.shared_bytes)?;

        let mut functions = gpu.functions.lock().unwrap_or_else(PoisonError::into_inner);
        let function = match functions.get(bytes) {
            Some(&function) => function,
            None => {
                // HIP may read the image later, so it gets the copy that is kept.
                let kept = Box::<[u8]>::from(bytes);
                let function = beside_capture(gpu.driver, || load_function(gpu, &kept, &image, &build))?;
                *functions.entry(kept).or_insert(function)
            }
        };
        Ok(Kernel { build, gpu, function })
    }

    /// The global memory that a launch needs for itself.
    pub fn scratch_bytes(&self, grid: [u32; 3]) -> u64 {
        let factors = grid.into_iter().chain([self.build.cluster]);
        factors.fold(self.build.scratch_bytes, |bytes, factor| bytes.saturating_mul(factor.into()))
    }

    pub fn check_grid(&self, grid: [u32; 3]) -> Result {
        let limits = self.gpu.driver.max_grid(&self.build);
        match (0..3).find(|&axis| grid[axis] > limits[axis] && !grid.contains(&0)) {
            None => Ok(()),
            Some(axis) => Err(Error::TooLarge(format!(
                "kernel {} has {} programs on axis {axis} of its grid, but {}'s GPUs allow {}",
                self.build.name, grid[axis], self.gpu.vendor, limits[axis]
            ))),
        }
    }
}

fn load_function(gpu: &Gpu, bytes: &[u8], image: &Image, build: &Build) -> Result<Handle> {
    let driver = gpu.driver;
    let name = CString::new(&*build.name).map_err(|error| Error::Image(error.to_string()))?;
    // SAFETY: it has been read as a whole ELF file, or is text that ends in a null.
    let module = unsafe { driver.load(bytes) }.map_err(|error| explain_refusal(gpu, image, &build.name, error))?;
    let function = || {
        let function = driver.function(module, &name)?;
        let (max_threads, own_shared) = driver.limits(function)?;
        check_fits(gpu, build, "threads in a block", build.threads, max_threads)?;
        check_fits(gpu, build, "bytes of shared memory", build.shared_bytes + own_shared, gpu.shared_bytes)?;
        driver.configure(function, build).map(|()| function)
    };
    function().inspect_err(|_| _ = driver.unload(module))
}

fn check_fits(gpu: &Gpu, build: &Build, what: &str, needed: u32, limit: u32) -> Result {
    if needed <= limit {
        return Ok(());
    }
    let (kernel, device) = (&build.name, &gpu.name);
    Err(Error::TooLarge(format!(
        "kernel {kernel} needs {needed} {what}, but {device} allows it {limit}; use smaller blocks, fewer stages or fewer warps"
    )))
}

/// The driver would say only that the image is invalid.
fn check_suits(gpu: &Gpu, image: &Image, kernel: &str) -> Result {
    let Gpu { name, target, driver_version, .. } = gpu;
    if let Some(built_for) = image.target.as_ref().filter(|built_for| !target.runs().contains(built_for)) {
        return Err(Error::Image(format!(
            "kernel {kernel} was built for {built_for}, but {name} is {target}; export it again with targets=[\"{target}\"]"
        )));
    }
    // Within a major version, an older driver takes a newer toolkit's cubins.
    match image.toolkit {
        Some(toolkit) if toolkit.0 > driver_version.0 => Err(Error::Image(too_new(kernel, toolkit, *driver_version))),
        _ => Ok(()),
    }
}

fn too_new(kernel: &str, toolkit: Version, driver: Version) -> String {
    let (package, folder) = match driver.0 {
        major @ ..=12 => (format!("nvidia-cuda-nvcc-cu{major}"), "cuda_nvcc".into()),
        major => ("nvidia-cuda-nvcc".into(), format!("cu{major}")),
    };
    format!(
        "kernel {kernel} was assembled by the ptxas of CUDA {toolkit}, but the driver supports only CUDA {driver}. \
         Update the driver, or build the kernel again after:\n  \
         pip install --no-deps --target ptxas '{package}=={driver}.*' && \
         export TRITON_PTXAS_PATH=$PWD/ptxas/nvidia/{folder}/bin/ptxas"
    )
}

fn explain_refusal(gpu: &Gpu, image: &Image, kernel: &str, error: Error) -> Error {
    // Both vendors use these numbers: an invalid image, no code for this GPU, and an invalid source. CUDA's 222 is PTX
    // that is too new.
    if !matches!(error, Error::Call { status: 200 | 209 | 222 | 300, .. }) {
        return error;
    }
    let Gpu { name, target, driver_version, .. } = gpu;
    Error::Image(match image.toolkit {
        Some(toolkit) if toolkit > *driver_version => format!("{error}: {}", too_new(kernel, toolkit, *driver_version)),
        _ => format!(
            "{error}: {name} ({target}, driver {driver_version}) refused kernel {kernel} ({}); \
             `oarlock doctor` checks the installation",
            image.format
        ),
    })
}
