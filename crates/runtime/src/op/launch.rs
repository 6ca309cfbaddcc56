//! One launch of a plan: its argument words, and the build that fits them.

use std::ops::Range;

use oarlock_abi::{Elem, Watch};
use smallvec::SmallVec;

use super::builds::{Builds, Loaded};
use super::call::Running;
use super::{Assumptions, Launchable};
use crate::plan::{Config, KernelLaunch, Operand, Place};
use crate::tensor::overlap;
use crate::{Error, Launch, float_word, integer_word, should_stream};

type Words = SmallVec<[u64; 16]>;

/// A config that is ready to run.
pub(super) struct Ready<'a> {
    pub config: &'a Config,
    pub build: &'a Loaded,
    pub grid: [u32; 3],
    pub words: Words,
    storages: Vec<Option<Range<u64>>>,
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
        let places = launch.configs.iter().take(1).flat_map(|config| &config.operands).filter_map(pointee);
        let mut writable = places.filter(|&place| self.call.may_write(place)).peekable();
        if writable.peek().is_some() && writable.all(|place| self.call.memory(place).span.is_empty()) {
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
            if grid.contains(&0) { Ok(()) } else { ready.build.program.launch(&launch, self.stream) }
        }
    }

    pub fn ready(
        &self,
        launch: &'a KernelLaunch,
        config: &'a Config,
        builds: &'a Builds,
        watch: Watch,
    ) -> Result<Ready<'a>, Error> {
        let call = self.call;
        let sizes = config.grid.map(|size| call.numbers.get(size));
        if sizes.iter().any(|size| !(0..=i32::MAX.into()).contains(size)) {
            let name = &launch.name;
            return Err(call.refusal(format!("the grid of {name} is {sizes:?}, but sizes must be from 0 to 2^31 - 1")));
        }
        let (mut words, mut facts) = self.words(launch, config)?;
        let find = |facts| builds.get(&*call.op.source, &config.kernel, self.device, facts, watch);
        let mut build = find(facts)?;
        let traffic = self.traffic(launch, config, build)?;
        if traffic.aliased && build.assumes.disjoint {
            facts.disjoint = false;
            build = find(facts)?;
        }
        let grid = sizes.map(|size| size as u32);
        build.program.check_grid(grid)?;
        let mut index = 0..;
        words.retain(|_| build.assumes.ones & bit(index.next().unwrap_or(0)) == 0);
        let storage = |operand: &Operand| pointee(operand).map(|place| call.memory(place).span.clone());
        let storages = if watch == Watch::Nothing { vec![] } else { passed(config, build).map(storage).collect() };
        Ok(Ready { config, build, grid, words, storages, traffic })
    }

    /// One for each operand, and what a build may assume about them.
    fn words(&self, launch: &KernelLaunch, config: &Config) -> Result<(Words, Assumptions), Error> {
        let call = self.call;
        let mut words = Words::with_capacity(config.operands.len());
        let (mut ones, mut aligned) = (0, 0);
        for (index, operand) in config.operands.iter().enumerate() {
            let word = match *operand {
                Operand::Pointer(place, offset) => {
                    call.memory(place).address.wrapping_add_signed(call.numbers.get(offset))
                }
                Operand::Scalar(elem, value) => {
                    let number = call.numbers.get(value);
                    let word = match elem {
                        Elem::I1 => Some((number != 0).into()),
                        _ if elem.is_float() => float_word(f64::from_bits(number as u64), elem),
                        _ => integer_word(number as u64, elem),
                    };
                    let (name, bits) = (&launch.name, elem.bits());
                    word.ok_or_else(|| call.refusal(format!("{number} does not fit a {bits}-bit parameter of {name}")))?
                }
            };
            ones |= if word == 1 { bit(index) } else { 0 };
            aligned |= if word % 16 == 0 { bit(index) } else { 0 };
            words.push(word);
        }
        let aligned = if self.device.uses_alignment() { aligned & config.may_be_aligned } else { 0 };
        Ok((words, Assumptions { ones: ones & config.may_be_one, aligned, disjoint: true }))
    }

    fn traffic(&self, launch: &KernelLaunch, config: &Config, build: &Loaded) -> Result<Traffic, Error> {
        let (call, mut traffic) = (self.call, Traffic::default());
        let Some(info) = build.program.info() else { return Ok(traffic) };
        let used = passed(config, build).zip(&info.params).filter(|(_, param)| param.read || param.written);
        let used = used.filter_map(|(operand, param)| Some((pointee(operand)?, param)));
        for (place, param) in used.clone() {
            let memory = call.memory(place);
            traffic.touched = traffic.touched.saturating_add(memory.bytes());
            traffic.read = traffic.read.saturating_add(if param.read { memory.bytes() } else { 0 });
            if !param.written {
                continue;
            }
            if let (Place::Argument(index), false) = (place, call.may_write(place)) {
                let (kernel, name) = (&launch.name, &call.op.signature.parameters[index].name);
                return Err(call.refusal(format!("{kernel} writes to {name}; say so with mutates=[{name:?}]")));
            }
            traffic.written = traffic.written.saturating_add(memory.bytes());
            traffic.aliased |= info.assumes_disjoint
                && used
                    .clone()
                    .any(|other| !std::ptr::eq(other.1, param) && overlap(&call.memory(other.0).span, &memory.span));
        }
        Ok(traffic)
    }
}

fn bit(index: usize) -> u64 {
    1u64.unbounded_shl(index.min(64) as u32)
}

/// The operands that are parameters of this build.
fn passed<'a>(config: &'a Config, build: &Loaded) -> impl Iterator<Item = &'a Operand> + Clone + use<'a> {
    let ones = build.assumes.ones;
    config.operands.iter().enumerate().filter(move |&(index, _)| ones & bit(index) == 0).map(|(_, operand)| operand)
}

pub(super) fn pointee(operand: &Operand) -> Option<Place> {
    match *operand {
        Operand::Pointer(place, _) => Some(place),
        Operand::Scalar(..) => None,
    }
}
