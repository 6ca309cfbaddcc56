//! Bundles: ops with their plans and code, in one file.

mod archive;
mod manifest;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use oarlock_abi::Watch;
use serde_json::json;

use archive::Files;
use manifest::{Example, Manifest, StoredOp};

use crate::device::{self, Allocation, Description, Device};
use crate::plan::{Context, describe_guards};
use crate::{Assumptions, Build, DType, DeviceId, Error, Op, Output, Source, Tensor, Value, files};

const MANIFEST: &str = "manifest.json";

pub struct Bundle {
    contents: Arc<Contents>,
    /// In the manifest's order.
    ops: Vec<Op>,
}

struct Contents {
    manifest: Manifest,
    files: Files,
    format: u32,
    checksum: String,
}

impl Bundle {
    /// Tuning results are kept beside the file. A bundle is native code: calling its ops trusts it.
    pub fn open(path: impl AsRef<Path>) -> Result<Bundle, Error> {
        let path = path.as_ref();
        let bytes =
            std::fs::read(path).map_err(|error| Error::System(format!("cannot read {}: {error}", path.display())))?;
        Bundle::from_file(&bytes, path)
    }

    /// For a caller that has read the file itself.
    #[doc(hidden)]
    pub fn from_file(bytes: &[u8], path: &Path) -> Result<Bundle, Error> {
        // The process may change its folder.
        let tuning = std::path::absolute(files::with_suffix(path, ".tuning")).ok();
        Bundle::read(bytes, &path.display().to_string(), tuning)
    }

    /// Tuning results last as long as the bundle.
    pub fn from_bytes(bytes: &[u8]) -> Result<Bundle, Error> {
        Bundle::read(bytes, "the bundle", None)
    }

    fn read(bytes: &[u8], name: &str, tuning: Option<PathBuf>) -> Result<Bundle, Error> {
        let (mut files, format, checksum) =
            archive::unpack(bytes).map_err(|problem| Error::Bundle(format!("{name} {problem}")))?;
        let malformed = |problem: String| Error::Bundle(format!("{name} is malformed: {problem}"));
        let manifest = files.remove(MANIFEST).ok_or_else(|| malformed(format!("it has no {MANIFEST}")))?;
        let manifest: Manifest = serde_json::from_slice(&manifest).map_err(|error| malformed(error.to_string()))?;
        if manifest.abi > oarlock_abi::VERSION {
            return Err(Error::Bundle(format!("{name} has code for a later version of Oarlock; upgrade it")));
        }
        let contents = Arc::new(Contents { manifest, files, format, checksum });
        contents.check_references().map_err(malformed)?;
        let load = |stored: &StoredOp| {
            let op = Op::new(stored.signature.clone(), contents.clone(), stored.targets.clone(), tuning.clone())?;
            stored.variants.iter().try_for_each(|plan| op.add(plan.clone()).map(drop)).map_err(malformed)?;
            Ok(op)
        };
        let ops = contents.manifest.ops.iter().map(load).collect::<Result<_, Error>>()?;
        Ok(Bundle { contents, ops })
    }

    /// `name` may be `None` if the bundle was exported from one op.
    pub fn op(&self, name: Option<&str>) -> Result<&Op, Error> {
        let wanted = |(op, stored): &(&Op, &StoredOp)| name.map_or(!stored.is_backward, |name| name == op.name());
        let mut found = self.ops.iter().zip(&self.contents.manifest.ops).filter(wanted);
        if let (Some((op, _)), None) = (found.next(), found.next()) {
            return Ok(op);
        }
        let names = self.ops.iter().map(Op::name).collect::<Vec<_>>().join(", ");
        Err(Error::Argument(match name {
            Some(name) => format!("the bundle has no op {name:?}; it has {names}"),
            None => format!("name one of the bundle's ops: {names}"),
        }))
    }

    /// Makes the file's bytes from the manifest's JSON and the objects that it names, and checks that they open.
    #[doc(hidden)]
    pub fn pack(manifest: &str, objects: impl IntoIterator<Item = (String, Vec<u8>)>) -> Result<Vec<u8>, Error> {
        let mut files: Files = objects.into_iter().collect();
        files.insert(MANIFEST.into(), manifest.into());
        let bytes = archive::pack(&files).map_err(|error| Error::Internal(error.to_string()))?;
        Bundle::from_bytes(&bytes).map(|_| bytes)
    }

    /// JSON, for people and for the Python package.
    #[doc(hidden)]
    pub fn describe(&self) -> String {
        let Contents { manifest, format, checksum, .. } = &*self.contents;
        let ops = manifest.ops.iter().map(|op| {
            let variants = op.variants.iter().map(|plan| {
                let launches = plan.launches().map(|launch| (&launch.name, launch.configs.len()));
                let accepts: Vec<String> = plan.accepts.iter().map(ToString::to_string).collect();
                let guards = describe_guards(plan, &op.signature);
                let launches: Vec<_> = launches.collect();
                json!({"targets": plan.targets, "accepts": accepts, "guards": guards, "launches": launches})
            });
            let variants: Vec<_> = variants.collect();
            json!({"signature": op.signature, "backward": op.backward, "variants": variants, "examples": op.examples.len()})
        });
        let ops: Vec<_> = ops.collect();
        let (made_by, kernels) = (&manifest.made_by, &manifest.kernels);
        json!({"format": format, "checksum": checksum, "made_by": made_by, "ops": ops, "kernels": kernels}).to_string()
    }

    /// Calls each op on zeros in the shapes of its examples, which tunes it for them.
    ///
    /// # Safety
    /// The bundle's kernels must stay inside their tensors when those hold zeros.
    #[doc(hidden)]
    pub unsafe fn tune(&self, id: DeviceId) -> Result<(), Error> {
        for (op, stored) in self.ops.iter().zip(&self.contents.manifest.ops) {
            for example in &stored.examples {
                // SAFETY: the contracts are the same.
                device::with(id, crate::selected_level()?, 0, |device| unsafe { call_on_zeros(op, example, device) })?;
            }
        }
        Ok(())
    }
}

/// # Safety
/// The op's kernels must stay inside their tensors when those hold zeros.
unsafe fn call_on_zeros(op: &Op, example: &[Example], device: &dyn Device) -> Result<(), Error> {
    let mut allocations = vec![];
    let mut zeros = |dtype: DType, shape: &[i64]| {
        let bytes = dtype.bytes_of(shape.iter().copied()).unwrap_or(0).max(1);
        let address = allocations.push_mut(Allocation::new(device, bytes)?).address;
        // SAFETY: the memory is new, and this long.
        unsafe { device.zero(address, bytes).map(|()| address) }
    };
    let tensor = |address, dtype, shape| Tensor { address, device: device.id(), dtype, shape, strides: None };
    let mut arguments = vec![];
    for argument in example {
        arguments.push(match argument {
            Example::Tensor(dtype, shape) => Value::Tensor(tensor(zeros(*dtype, shape)?, *dtype, shape)),
            Example::Attribute(constant) => constant.value(),
        });
    }
    let call = op.prepare(&arguments)?;
    let (wanted, mut outputs) = (call.outputs(), vec![]);
    for output in &wanted {
        outputs.push(match output {
            Output::New(dtype, shape) => Some(Tensor { shape, ..tensor(zeros(*dtype, shape)?, *dtype, &[]) }),
            _ => None,
        });
    }
    // SAFETY: every tensor is allocated, and the caller vouches for the kernels.
    unsafe { call.run(&outputs, 0) }
}

impl Contents {
    fn check_references(&self) -> Result<(), String> {
        let Manifest { ops, kernels, .. } = &self.manifest;
        let plans = ops.iter().flat_map(|op| &op.variants);
        let mut used =
            plans.flat_map(|plan| plan.launches()).flat_map(|launch| &launch.configs).map(|config| &config.kernel);
        let builds = kernels.values().flat_map(|kernel| kernel.targets.values()).flatten();
        let mut objects = builds.flat_map(|build| build.ptx.iter().chain([&build.object]));
        let mut backward = ops.iter().filter_map(|op| op.backward.as_ref());
        let missing = used
            .find(|&id| !kernels.contains_key(id))
            .or_else(|| objects.find(|&name| !self.files.contains_key(name)))
            .or_else(|| backward.find(|&name| ops.iter().all(|op| op.signature.name != *name)));
        missing.map_or(Ok(()), |name| Err(format!("it lacks {name}")))
    }
}

impl Source for Contents {
    fn trace(&self, _: &[Value], _: &Context) -> Result<Option<String>, Error> {
        Ok(None)
    }

    fn build(&self, kernel: &str, device: &Description, facts: Assumptions, _: Watch) -> Result<Build, Error> {
        let runnable = &device.targets;
        // Only the kernel for strided copies can be missing.
        let Some(kernel) = self.manifest.kernels.get(kernel) else {
            let wanted = runnable.join(", ");
            return Err(Error::NotCovered(format!(
                "the bundle has no GPU code; export it with one of {wanted} in `targets`"
            )));
        };
        let native = runnable.iter().filter_map(|target| kernel.targets.get(target));
        let earlier = device.ptx_targets.iter().filter_map(|target| kernel.targets.get(target));
        let Some(builds) = native.chain(earlier.filter(|builds| builds.iter().all(|it| it.ptx.is_some()))).next()
        else {
            let present: BTreeSet<&str> = kernel.targets.keys().map(String::as_str).collect();
            return Err(Error::NotCovered(format!(
                "the bundle has {} for {}, but the device runs {}; export it with one of those in `targets`",
                kernel.name,
                Vec::from_iter(present).join(", "),
                runnable.join(", ")
            )));
        };
        match builds.iter().find(|build| build.assumes.follow_from(facts)) {
            Some(build) => Ok(Build {
                assumes: build.assumes,
                object: self.files[&build.object].clone(),
                info: build.info.to_string(),
                ptx: build.ptx.as_ref().map(|name| self.files[name].clone()),
            }),
            None => Err(Error::NotCovered(format!("the bundle has no build of {} for these arguments", kernel.name))),
        }
    }

    /// Checking needs builds that only the compiler can make.
    fn watch(&self) -> Result<Watch, Error> {
        match crate::requested_checks()? {
            Watch::Nothing => Ok(Watch::Nothing),
            _ => Err(Error::Setting(
                "OARLOCK_CHECK is set, but a bundle has no checked code; call the op that it was exported from, or unset \
                 the variable"
                    .into(),
            )),
        }
    }
}
