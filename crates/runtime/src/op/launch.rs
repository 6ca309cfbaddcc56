//! One launch of a plan: the build that fits its operands, and its start.

use std::ops::Range;

use oarlock_abi::Watch;

use super::Launchable;
use super::builds::{Builds, Loaded};
use super::parameters::{Words, parameter_places};
use super::steps::Running;
use crate::device::Allocation;
use crate::overlap::overlap;
use crate::plan::{Config, KernelLaunch, Operand, Place};
use crate::{DeviceId, Error, Launch, should_stream};

/// A config that is ready to run.
pub(super) struct Ready<'a> {
    pub config: &'a Config,
    pub build: &'a Loaded,
    pub grid: [u32; 3],
    pub words: Words,
    storages: Vec<Option<Range<u64>>>,
    marks: Vec<u64>,
    traffic: Traffic,
}

/// How one build uses the call's memory.
#[derive(Default)]
struct Traffic {
    aliased: bool,
    read: u64,
    written: u64,
    touched: u64,
}

impl<'a> Running<'a> {
    /// # Safety
    /// All of the call's memory must be valid.
    pub unsafe fn launch(&self, launch: &'a KernelLaunch, state: &'a Launchable) -> Result<(), Error> {
        // Tracing leaves such a launch out, so a plan that was traced on other sizes must too.
        let places = launch.configs.iter().take(1).flat_map(|config| &config.operands).filter_map(Operand::place);
        let mut writable = places.filter(|&place| self.call.may_write(place)).peekable();
        if writable.peek().is_some() && writable.all(|place| self.call.memory(place).span.is_empty()) {
            return Ok(());
        }
        // A kernel that never starts need not be compiled.
        let is_idle =
            |config: &Config| config.zeroed.is_empty() && self.grid(launch, config).is_ok_and(|it| it.contains(&0));
        if launch.configs.iter().all(is_idle) {
            return Ok(());
        }
        // SAFETY: the contracts are the same.
        unsafe {
            let index = if launch.configs.len() == 1 { 0 } else { self.choose_config(launch, state)? };
            self.start(&self.ready(launch, &launch.configs[index], &state.builds[index], self.watch)?)
        }
    }

    /// # Safety
    /// All of the call's memory must be valid.
    pub unsafe fn start(&self, ready: &Ready) -> Result<(), Error> {
        let &Ready { config, grid, ref traffic, .. } = ready;
        let launch = Launch {
            arguments: &ready.words,
            storages: &ready.storages,
            marks: &ready.marks,
            grid,
            streaming: should_stream(traffic.written, traffic.touched),
            cooperative: config.cooperative,
            config: &config.constexprs,
            tensor_bytes: traffic.read.saturating_add(traffic.written),
        };
        // SAFETY: the build is for this device and these facts. As on a GPU, it is for the kernel's author to stay
        // inside the tensors.
        unsafe {
            config.zeroed.iter().try_for_each(|&place| self.zero(place))?;
            if grid.contains(&0) {
                return Ok(());
            }
            if ready.build.program.info().is_some_and(|info| info.checks.as_ref().is_some_and(|it| !it.keeps_marks)) {
                self.marks.set_all();
            }
            let scratch = Allocation::new(self.allocator, ready.build.program.scratch_bytes(grid))?;
            ready.build.program.launch(&launch, self.stream, scratch.address)
        }
    }

    /// Of any launch, whichever config tuning picks.
    pub fn most_scratch_bytes(&self) -> Result<u64, Error> {
        let (variant, mut most) = (self.call.variant, 0);
        for (launch, state) in
            variant.plan.launches().zip(&variant.launches).filter(|_| self.device.id() != DeviceId::Cpu)
        {
            for (config, builds) in launch.configs.iter().zip(&state.builds) {
                match builds.get(self, &config.kernel, self.operand_words(launch, config)?.1, self.watch) {
                    Ok(build) => most = most.max(build.program.scratch_bytes(self.grid(launch, config)?)),
                    Err(Error::NotCovered(_)) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(most)
    }

    pub fn ready(
        &self,
        launch: &'a KernelLaunch,
        config: &'a Config,
        builds: &'a Builds,
        watch: Watch,
    ) -> Result<Ready<'a>, Error> {
        let grid = self.grid(launch, config)?;
        let (operands, mut facts) = self.operand_words(launch, config)?;
        let find = |facts| builds.get(self, &config.kernel, facts, watch);
        let mut build = find(facts)?;
        let traffic = self.traffic(launch, config, build)?;
        if traffic.aliased && build.assumes.disjoint {
            facts.disjoint = false;
            build = find(facts)?;
        }
        build.program.check_grid(grid)?;
        let words = self.parameter_words(config, build, &operands)?;
        let storage = |place: Option<Place>| place.map(|place| self.call.memory(place).span.clone());
        let (storages, marks) = if watch == Watch::Nothing {
            (vec![], vec![])
        } else {
            parameter_places(config, build)
                .into_iter()
                .map(|place| (storage(place), self.marks.address(place)))
                .collect()
        };
        Ok(Ready { config, build, grid, words, storages, marks, traffic })
    }

    fn grid(&self, launch: &KernelLaunch, config: &Config) -> Result<[u32; 3], Error> {
        let (sizes, name) = (config.grid.map(|size| self.call.numbers.get(size)), &launch.name);
        if sizes.iter().any(|size| !(0..=i32::MAX.into()).contains(size)) {
            let problem = format!("the grid of {name} is {sizes:?}, but sizes must be from 0 to 2^31 - 1");
            return Err(self.call.refusal(problem));
        }
        Ok(sizes.map(|size| size as u32))
    }

    fn check_write(&self, launch: &KernelLaunch, place: Place) -> Result<(), Error> {
        match place {
            Place::Argument(index) if !self.call.may_write(place) => {
                let (kernel, name) = (&launch.name, &self.call.op.signature.parameters[index].name);
                Err(self.call.refusal(format!("{kernel} writes to {name}; say so with mutates=[{name:?}]")))
            }
            _ => Ok(()),
        }
    }

    fn traffic(&self, launch: &KernelLaunch, config: &Config, build: &Loaded) -> Result<Traffic, Error> {
        let (call, mut traffic) = (self.call, Traffic::default());
        let Some(info) = build.program.info() else {
            if oarlock_trace::is_recording() {
                // Which operands GPU code reads is not known, so each counts once.
                let places = config.operands.iter().filter_map(Operand::place);
                traffic.read = places.map(|place| call.memory(place).bytes()).fold(0, u64::saturating_add);
            }
            let mut written = build.interface.written.iter().filter_map(|&index| config.operands.get(index)?.place());
            return written.try_for_each(|place| self.check_write(launch, place)).map(|()| traffic);
        };
        let places = parameter_places(config, build);
        let used = places.iter().zip(&info.params).filter(|(_, param)| param.read || param.written);
        let used = used.filter_map(|(&place, param)| Some((place?, param)));
        for (place, param) in used.clone() {
            let memory = call.memory(place);
            traffic.touched = traffic.touched.saturating_add(memory.bytes());
            traffic.read = traffic.read.saturating_add(if param.read { memory.bytes() } else { 0 });
            if !param.written {
                continue;
            }
            self.check_write(launch, place)?;
            traffic.written = traffic.written.saturating_add(memory.bytes());
            traffic.aliased |= info.assumes_disjoint
                && used
                    .clone()
                    .any(|other| !std::ptr::eq(other.1, param) && overlap(&call.memory(other.0).span, &memory.span));
        }
        Ok(traffic)
    }
}
