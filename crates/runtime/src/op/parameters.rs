//! Lays a launch's operands out as the parameters of one build.

use oarlock_abi::Elem;
use oarlock_gpu::TensorMapLayout;
use serde::Deserialize;
use smallvec::SmallVec;

use super::Assumptions;
use super::builds::Loaded;
use super::steps::Running;
use crate::device::gpu_of;
use crate::plan::{Config, Descriptor, KernelLaunch, Operand, Place};
use crate::{DeviceId, Error, float_word, integer_word};

pub(super) type Words = SmallVec<[u64; 32]>;

/// What stands for a descriptor. Its shape and its strides follow, for the kernel to read. Bundles store it.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum DescriptorLayout {
    /// The address, the shape, the strides, and whether it pads with NaN. From Triton 3.7 on, whether it rounds to
    /// TF32 follows.
    Words {
        has_tf32_flag: bool,
    },
    TensorMap(TensorMapLayout),
}

impl Running<'_> {
    /// An address or a scalar's bits for each operand, and what a build may assume about them.
    pub(super) fn operand_words(&self, launch: &KernelLaunch, config: &Config) -> Result<(Words, Assumptions), Error> {
        let call = self.call;
        let address = |place, offset| call.memory(place).address.wrapping_add_signed(call.numbers.get(offset));
        let mut words = Words::with_capacity(config.operands.len());
        let (mut ones, mut aligned) = (0, 0);
        for (index, operand) in config.operands.iter().enumerate() {
            let word = match *operand {
                Operand::Pointer(place, offset) => address(place, offset),
                Operand::Descriptor(ref descriptor) => address(descriptor.place, descriptor.offset),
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
        // Code for a CPU gains nothing from alignment, and only AMD's from a tensor's size.
        let device = self.device.id();
        let aligned = if device == DeviceId::Cpu { 0 } else { aligned & config.may_be_aligned };
        let is_small = |place| {
            let memory = call.memory(place);
            memory.address == memory.span.start && memory.bytes() <= i32::MAX as u64
        };
        let small =
            matches!(device, DeviceId::Hip(_)) && config.operands.iter().filter_map(Operand::place).all(is_small);
        Ok((words, Assumptions { ones: ones & config.may_be_one, aligned, disjoint: true, small }))
    }

    /// Leaves out the operands that the build has compiled in, and spells out its descriptors.
    pub(super) fn parameter_words(&self, config: &Config, build: &Loaded, operands: &[u64]) -> Result<Words, Error> {
        let (mut words, mut layouts) = (Words::new(), build.interface.descriptors.iter());
        for (index, operand) in passed(config, build) {
            let Operand::Descriptor(descriptor) = operand else {
                words.push(operands[index]);
                continue;
            };
            let layout = layouts.next().ok_or_else(|| Error::Object("it takes too few descriptors".into()))?;
            self.push_descriptor(&mut words, descriptor, operands[index], layout)?;
        }
        Ok(words)
    }

    fn push_descriptor(
        &self,
        words: &mut Words,
        it: &Descriptor,
        at: u64,
        layout: &DescriptorLayout,
    ) -> Result<(), Error> {
        let [shape, strides]: [SmallVec<[i64; 5]>; 2] =
            [&it.shape, &it.strides].map(|nodes| nodes.iter().map(|&node| self.call.numbers.get(node)).collect());
        if shape.iter().any(|size| !(1..=i32::MAX.into()).contains(size)) {
            let problem = format!("a tensor descriptor has the shape {shape:?}, but sizes must be from 1 to 2^31 - 1");
            return Err(self.call.refusal(problem));
        }
        let numbers = shape.iter().chain(&strides).map(|&number| number as u64);
        match (layout, gpu_of(self.device.id())?) {
            (&DescriptorLayout::Words { has_tf32_flag }, _) => {
                words.push(at);
                words.extend(numbers.clone());
                words.push(it.pads_with_nan.into());
                words.extend(has_tf32_flag.then_some(u64::from(it.rounds_to_tf32)));
            }
            (DescriptorLayout::TensorMap(layout), Some(gpu)) if layout.block.len() == shape.len() => {
                words.extend(layout.encode(gpu, at, &shape, &strides, it.pads_with_nan, it.rounds_to_tf32)?.0);
            }
            _ => return Err(Error::Object("its tensor map does not fit the descriptor".into())),
        }
        words.extend(numbers);
        Ok(())
    }
}

/// For each parameter of a CPU build, the tensor that it points into.
pub(super) fn parameter_places(config: &Config, build: &Loaded) -> SmallVec<[Option<Place>; 32]> {
    let (mut places, mut layouts) = (SmallVec::new(), build.interface.descriptors.iter());
    for (_, operand) in passed(config, build) {
        places.push(operand.place());
        if let Operand::Descriptor(descriptor) = operand
            && let Some(&DescriptorLayout::Words { has_tf32_flag }) = layouts.next()
        {
            places.resize(places.len() + 4 * descriptor.shape.len() + 1 + usize::from(has_tf32_flag), None);
        }
    }
    places
}

fn bit(index: usize) -> u64 {
    1u64.unbounded_shl(index.min(64) as u32)
}

/// The operands that this build takes, with their indices.
fn passed<'a>(config: &'a Config, build: &Loaded) -> impl Iterator<Item = (usize, &'a Operand)> + use<'a> {
    let ones = build.assumes.ones;
    config.operands.iter().enumerate().filter(move |&(index, _)| ones & bit(index) == 0)
}
