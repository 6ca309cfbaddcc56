//! The builds of one kernel that calls have needed so far.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use oarlock_abi::Watch;
use serde::{Deserialize, Serialize};

use super::parameters::DescriptorLayout;
use super::steps::Running;
use crate::device::Program;
use crate::{DeviceId, Error};

/// What a build relies on, or what is true of a launch. The masks have a bit for each of the first 64 operands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assumptions {
    /// Integers that are 1. They are compiled in, and not passed.
    pub ones: u64,
    /// Addresses and integers that are multiples of 16.
    pub aligned: u64,
    /// Whether nothing that is written overlaps another operand.
    pub disjoint: bool,
    /// Whether every tensor lies within 2 GiB from its first element, which AMD's buffer instructions need.
    #[serde(default)]
    pub small: bool,
}

impl Assumptions {
    pub(crate) fn follow_from(self, facts: Assumptions) -> bool {
        let masks_hold = self.ones & !facts.ones == 0 && self.aligned & !facts.aligned == 0;
        masks_hold && self.disjoint <= facts.disjoint && self.small <= facts.small
    }
}

pub struct Build {
    pub assumes: Assumptions,
    pub object: Vec<u8>,
    /// JSON for the device that loads it.
    pub info: String,
    /// What a cubin was assembled from, if later GPUs are to run it.
    pub ptx: Option<Vec<u8>>,
}

/// The part of a build's JSON that all devices share.
#[derive(Deserialize)]
pub(super) struct Interface {
    /// One for each operand that is a descriptor.
    #[serde(default)]
    pub descriptors: Vec<DescriptorLayout>,
    /// The operands that GPU code writes through. The CPU's has its own list, by parameter.
    #[serde(default)]
    pub written: Vec<usize>,
}

pub(super) struct Loaded {
    pub program: Box<dyn Program>,
    pub assumes: Assumptions,
    pub interface: Interface,
    /// The same for builds that do the same.
    pub fingerprint: u64,
}

#[derive(Clone, Copy, PartialEq)]
struct Need {
    device: DeviceId,
    facts: Assumptions,
    watch: Watch,
}

#[derive(Default)]
pub(super) struct Builds(boxcar::Vec<(Need, Arc<Loaded>)>);

impl Builds {
    /// Threads that miss at once each load a copy, which is harmless.
    pub fn get(&self, running: &Running, kernel: &str, facts: Assumptions, watch: Watch) -> Result<&Loaded, Error> {
        let need = Need { device: running.device.id(), facts, watch };
        if let Some((_, (_, loaded))) = self.0.iter().find(|(_, entry)| entry.0 == need) {
            return Ok(loaded);
        }
        let build = running.call.op.source.build(kernel, &running.call.placement.device, facts, watch)?;
        let mut hasher = DefaultHasher::new();
        (&build.object, &build.info).hash(&mut hasher);
        let fingerprint = hasher.finish();
        let is_same = |(other, loaded): &&(Need, Arc<Loaded>)| {
            (other.device, loaded.assumes, loaded.fingerprint) == (need.device, build.assumes, fingerprint)
        };
        let loaded = match self.0.iter().map(|(_, entry)| entry).find(is_same) {
            Some((_, loaded)) => loaded.clone(),
            None => {
                let program = running.device.load(&build)?;
                let interface = serde_json::from_str(&build.info).map_err(|error| Error::Object(error.to_string()))?;
                Arc::new(Loaded { program, assumes: build.assumes, interface, fingerprint })
            }
        };
        Ok(&self.0[self.0.push((need, loaded))].1)
    }
}
