//! One call of an op: finds memory for every tensor of the plan, and takes the plan's steps.

use std::ops::Range;

use oarlock_abi::Watch;
use oarlock_trace::{Details, Kind};

use super::{Op, Output, Variant};
use crate::device::{self, Allocation, Device};
use crate::plan::{Numbers, Place, Returned, Step};
use crate::tensor::overlap;
use crate::{DeviceId, Error, Tensor, Value};

/// Temporaries are this far apart, which keeps the alignment of their allocation.
const SPACING: u64 = 256;

/// A call whose arguments have been checked.
pub struct Call<'a> {
    pub(super) op: &'a Op,
    variant: &'a Variant,
    values: Vec<Value<'a>>,
    pub(super) numbers: Numbers,
    device: Option<DeviceId>,
    /// One for each parameter, then one for each buffer.
    memory: Vec<Memory>,
}

#[derive(Clone, Default)]
pub(super) struct Memory {
    /// Of the first element.
    pub address: u64,
    pub span: Range<u64>,
    /// Whether it is part of the call's own allocation: a temporary, or a row-major copy of an argument.
    is_temporary: bool,
}

impl Memory {
    fn temporary(bytes: u64) -> Memory {
        Memory { address: 0, span: 0..bytes, is_temporary: true }
    }

    pub fn bytes(&self) -> u64 {
        self.span.end - self.span.start
    }
}

/// A call that is taking its steps.
pub(super) struct Running<'a> {
    pub call: &'a Call<'a>,
    pub device: &'a dyn Device,
    pub stream: u64,
    pub watch: Watch,
}

impl<'a> Call<'a> {
    pub(super) fn new(
        op: &'a Op,
        variant: &'a Variant,
        values: Vec<Value<'a>>,
        numbers: Numbers,
    ) -> Result<Call<'a>, Error> {
        let memory = Vec::with_capacity(values.len() + variant.plan.buffers.len());
        let mut call = Call { op, variant, values, numbers, device: None, memory };
        for (index, parameter) in op.signature.parameters.iter().enumerate() {
            let memory = match call.values[index] {
                Value::Tensor(tensor) => call.argument(&tensor, parameter.strided, parameter.mutated),
                _ => Ok(Memory::default()),
            };
            let memory = memory.map_err(|problem| call.refusal(format!("{} {problem}", parameter.name)))?;
            call.memory.push(memory);
        }
        call.check_copies()?;
        for buffer in &variant.plan.buffers {
            let shape = buffer.shape.iter().map(|&size| call.numbers.get(size));
            let Some(bytes) = buffer.dtype.bytes_of(shape.clone()) else {
                return Err(call.refusal(format!("no tensor can have the shape {:?}", shape.collect::<Vec<_>>())));
            };
            call.memory.push(Memory::temporary(bytes));
        }
        Ok(call)
    }

    /// What the op returns.
    pub fn outputs(&self) -> Vec<Output> {
        super::outputs(&self.variant.plan, &self.numbers)
    }

    /// Whether that output is a tensor that the caller brings.
    pub fn is_new(&self, output: usize) -> bool {
        matches!(self.variant.plan.results.get(output), Some(Returned::Buffer(..)))
    }

    /// `outputs` has an entry for each of [`Call::outputs`], which is used only for a new tensor. On a GPU the work is
    /// queued on `stream`; on the CPU it has ended on return.
    ///
    /// # Safety
    /// Each tensor must describe valid memory. That of outputs and in-place arguments must be writable, and not in
    /// use elsewhere. The op's kernels must stay inside their tensors.
    pub unsafe fn run(mut self, outputs: &[Option<Tensor>], stream: u64) -> Result<(), Error> {
        let plan = &self.variant.plan;
        if outputs.len() != plan.results.len() {
            return Err(self.refusal(format!("there are {} results, not {}", plan.results.len(), outputs.len())));
        }
        for (position, (result, output)) in plan.results.iter().zip(outputs).enumerate() {
            if let Returned::Buffer(buffer, shape) = result {
                let memory = self.output(*buffer, shape, output.as_ref());
                let memory = memory.map_err(|problem| self.refusal(format!("output {position} {problem}")))?;
                self.memory[self.values.len() + buffer] = memory;
            }
        }
        let _range = oarlock_trace::span(Kind::Op, self.op.name(), Details::default);
        let watch = self.op.source.watch()?;
        device::with(self.device.unwrap_or_default(), self.op.level, stream, |device| {
            let _temporaries = self.allocate(device)?;
            // SAFETY: the caller vouches for the tensors, and the rest is allocated.
            unsafe { Running { call: &self, device, stream, watch }.take_steps() }
        })
    }

    pub(super) fn memory(&self, place: Place) -> &Memory {
        match place {
            Place::Argument(index) => &self.memory[index],
            Place::Buffer(index) => &self.memory[self.values.len() + index],
        }
    }

    /// The argument as kernels see it, if that is not row-major.
    pub(super) fn strided(&self, place: Place) -> Option<&Tensor<'a>> {
        match (place, &self.memory(place).is_temporary) {
            (Place::Argument(index), false) if let Value::Tensor(tensor) = &self.values[index] => {
                Some(tensor).filter(|tensor| !tensor.is_row_major())
            }
            _ => None,
        }
    }

    pub(super) fn may_write(&self, place: Place) -> bool {
        !matches!(place, Place::Argument(index) if !self.op.signature.parameters[index].mutated)
    }

    #[cold]
    pub(super) fn refusal(&self, problem: String) -> Error {
        Error::Argument(format!("{}: {problem}", self.op.name()))
    }

    /// The memory of a tensor that the caller brought.
    fn admit(&mut self, tensor: &Tensor) -> Result<Memory, String> {
        let span = tensor.span().ok_or_else(|| format!("is too large: its shape is {:?}", tensor.shape))?;
        if tensor.address == 0 && !span.is_empty() {
            return Err("has no data".into());
        }
        match *self.device.get_or_insert(tensor.device) {
            first if first != tensor.device => Err(format!("is on {}, but the first tensor on {first}", tensor.device)),
            _ => Ok(Memory { address: tensor.address, span, is_temporary: false }),
        }
    }

    fn argument(&mut self, tensor: &Tensor, strided: bool, mutated: bool) -> Result<Memory, String> {
        let memory = self.admit(tensor)?;
        let repeats = |strides: &[i64]| tensor.shape.iter().zip(strides).any(|(&size, &step)| size > 1 && step == 0);
        if mutated && tensor.strides.is_some_and(repeats) && !tensor.is_empty() {
            return Err("is written in place, but is broadcast: several of its elements share an address".into());
        }
        match (is_aligned(tensor), strided) {
            (true, _) if strided || tensor.is_row_major() => Ok(memory),
            (_, false) => Ok(Memory::temporary(tensor.dtype.bytes_of(tensor.shape.iter().copied()).unwrap_or(0))),
            _ => Err("is not aligned to its elements' size".into()),
        }
    }

    /// Writing one argument's copy back would undo what was written through another name for it.
    fn check_copies(&self) -> Result<(), Error> {
        let written = self.op.signature.parameters.iter().zip(&self.values).zip(&self.memory);
        let written = written.filter_map(|((parameter, value), memory)| match value {
            Value::Tensor(tensor) if parameter.mutated && !tensor.is_empty() => {
                Some((&parameter.name, tensor.address, memory.is_temporary))
            }
            _ => None,
        });
        for (name, address, _) in written.clone().filter(|&(.., is_copied)| is_copied) {
            if let Some((other, ..)) = written.clone().find(|other| other.0 != name && other.1 == address) {
                return Err(self.refusal(format!("{name} and {other} are one tensor, so it must be row-major")));
            }
        }
        Ok(())
    }

    fn output(&mut self, buffer: usize, shape: &[usize], tensor: Option<&Tensor>) -> Result<Memory, String> {
        let (dtype, sizes) =
            (self.variant.plan.buffers[buffer].dtype, shape.iter().map(|&size| self.numbers.get(size)));
        let fits = |tensor: &&Tensor| {
            let has_strides = tensor.strides.is_none_or(|strides| strides.len() == shape.len());
            tensor.dtype == dtype && sizes.clone().eq(tensor.shape.iter().copied()) && has_strides
        };
        let Some(tensor) = tensor.filter(fits).filter(|tensor| tensor.is_row_major() && is_aligned(tensor)) else {
            return Err(format!(
                "must be an aligned, row-major {dtype} tensor of shape {:?}",
                sizes.collect::<Vec<_>>()
            ));
        };
        let memory = self.admit(tensor)?;
        if memory.bytes() != self.memory(Place::Buffer(buffer)).bytes() {
            return Err("is not the size of the buffer that the plan puts there".into());
        }
        match self.memory.iter().position(|other| !other.is_temporary && overlap(&other.span, &memory.span)) {
            Some(index) => {
                let other = self.op.signature.parameters.get(index).map_or("another output", |other| &other.name);
                Err(format!("overlaps {other}"))
            }
            None => Ok(memory),
        }
    }

    /// Places all temporaries in one allocation.
    fn allocate<'d>(&mut self, device: &'d dyn Device) -> Result<Allocation<'d>, Error> {
        let room = |memory: &Memory| memory.bytes().next_multiple_of(SPACING);
        let total = self.memory.iter().filter(|memory| memory.is_temporary).map(room).fold(0, u64::saturating_add);
        let allocation = Allocation::new(device, total)?;
        let mut address = allocation.address;
        for memory in self.memory.iter_mut().filter(|memory| memory.is_temporary) {
            (memory.address, memory.span) = (address, address..address + memory.bytes());
            address += room(memory);
        }
        Ok(allocation)
    }

    /// Each argument that kernels cannot use as it is, with its copy and whether it is written.
    fn staged(&self) -> impl Iterator<Item = (&Tensor<'a>, Tensor<'a>, bool)> {
        self.values.iter().zip(&self.memory).enumerate().filter_map(|(index, pair)| match pair {
            (Value::Tensor(tensor), &Memory { address, is_temporary: true, .. }) => {
                Some((tensor, Tensor { address, strides: None, ..*tensor }, self.may_write(Place::Argument(index))))
            }
            _ => None,
        })
    }
}

fn is_aligned(tensor: &Tensor) -> bool {
    tensor.address & (tensor.dtype.bytes() - 1) == 0 || tensor.is_empty()
}

impl Running<'_> {
    /// # Safety
    /// All of the call's memory must be valid.
    unsafe fn take_steps(&self) -> Result<(), Error> {
        let variant = self.call.variant;
        let mut launches = variant.launches.iter();
        // SAFETY: every step stays within the call's memory, and a copy has its original's shape.
        unsafe {
            self.call.staged().try_for_each(|(given, copy, _)| self.copy(&copy, given))?;
            for step in &variant.plan.steps {
                match step {
                    Step::Zero(place) => self.zero(*place)?,
                    Step::Launch(launch) => launches.next().map_or(Ok(()), |state| self.launch(launch, state))?,
                }
            }
            let mut written = self.call.staged().filter(|&(.., is_written)| is_written);
            written.try_for_each(|(given, copy, _)| self.copy(given, &copy))
        }
    }

    /// # Safety
    /// All of the call's memory must be valid.
    pub unsafe fn zero(&self, place: Place) -> Result<(), Error> {
        match self.call.memory(place) {
            memory if memory.span.is_empty() => Ok(()),
            // SAFETY: a valid plan zeroes only what is row-major and writable.
            memory => unsafe { self.device.zero(memory.address, memory.bytes()) },
        }
    }
}
