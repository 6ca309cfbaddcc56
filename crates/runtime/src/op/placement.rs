//! Which of an op's plans serve a device, and what they are told of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Op;
use crate::device::Description;
use crate::plan::Context;
use crate::{DeviceId, Error, num_threads};

/// The device figures that a bundle's plans for one target were traced with, in rising order. A list is empty if no
/// guard depends on that figure.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Traced {
    pub processors: Vec<u32>,
    pub shared_bytes: Vec<u32>,
}

pub(crate) type TracedTargets = BTreeMap<String, Traced>;

pub(super) struct Placement {
    pub id: DeviceId,
    pub device: Description,
    /// `None` if a bundle has no plan for the device.
    target: Option<(String, Traced)>,
}

/// A plan for fewer processors or less memory is right on a larger device, but not the other way round.
fn round_down(actual: u32, traced: &[u32]) -> u32 {
    traced.iter().copied().rfind(|&figure| figure <= actual).unwrap_or(actual)
}

impl Op {
    pub(super) fn placement(&self, id: DeviceId) -> Result<&Placement, Error> {
        if let Some((_, known)) = self.placements.iter().find(|(_, known)| known.id == id) {
            return Ok(known);
        }
        let device = Description::of(id, self.level)?;
        let mut runnable = device.targets.iter().chain(&device.ptx_targets);
        let target = match self.targets.is_empty() {
            true => runnable.next().map(|target| (target.clone(), Traced::default())),
            false => runnable.find_map(|target| Some((target.clone(), self.targets.get(target)?.clone()))),
        };
        Ok(&self.placements[self.placements.push(Placement { id, device, target })])
    }

    pub(super) fn context<'a>(&self, placement: &'a Placement) -> Result<Context<'a>, Error> {
        let Placement { id, device, target } = placement;
        let Some((target, traced)) = target else {
            let present: Vec<&str> = self.targets.keys().map(String::as_str).collect();
            return Err(Error::NotCovered(format!(
                "the bundle has {} for {}, but {id} runs {}; export it with one of those in `targets`",
                self.name(),
                present.join(", "),
                device.targets.join(", ")
            )));
        };
        let processors = device.processors.map_or_else(|| num_threads().map(|threads| threads as u32), Ok)?;
        Ok(Context {
            target,
            processors: round_down(processors, &traced.processors),
            shared_bytes: round_down(device.shared_bytes, &traced.shared_bytes),
            channels_last: 0,
        })
    }

    /// For shape inference, whose tensors may be on a device that is not here, or not served. All targets agree on shapes.
    pub(super) fn any_context(&self, id: DeviceId) -> Result<Context<'_>, Error> {
        if let Ok(context) = self.placement(id).and_then(|placement| self.context(placement)) {
            return Ok(context);
        }
        let Some((target, traced)) = self.targets.iter().next() else {
            return self.context(self.placement(DeviceId::Cpu)?);
        };
        let largest = |figures: &[u32]| figures.last().copied().unwrap_or(1);
        let (processors, shared_bytes) = (largest(&traced.processors), largest(&traced.shared_bytes));
        Ok(Context { target, processors, shared_bytes, channels_last: 0 })
    }
}
