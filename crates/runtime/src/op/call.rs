//! One call of an op: finds memory for every tensor of the plan.

use std::ops::Range;

use oarlock_abi::Watch;
use oarlock_trace::{Details, Kind};
use smallvec::SmallVec;

use super::marks::Marks;
use super::placement::Placement;
use super::steps::Running;
use super::{Op, Output, Variant};
use crate::device::{self, ALIGNMENT, Allocation, Allocator, Temporaries, Workspace};
use crate::overlap::{overlap, share_memory};
use crate::plan::{Context, Numbers, Place, Returned, View};
use crate::{DeviceId, Error, Tensor, Value};

/// A call whose arguments have been checked.
pub struct Call<'a> {
    pub(super) op: &'a Op,
    pub(super) variant: &'a Variant,
    values: Vec<Value<'a>>,
    pub(super) numbers: Numbers,
    pub(super) placement: &'a Placement,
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

    /// With the padding that aligns the next temporary.
    fn room(&self) -> u64 {
        self.bytes().next_multiple_of(ALIGNMENT)
    }
}

impl<'a> Call<'a> {
    pub(super) fn new(
        op: &'a Op,
        variant: &'a Variant,
        values: Vec<Value<'a>>,
        numbers: Numbers,
        placement: &'a Placement,
        context: &Context,
    ) -> Result<Call<'a>, Error> {
        let memory = Vec::with_capacity(values.len() + variant.plan.buffers.len());
        let mut call = Call { op, variant, values, numbers, placement, memory };
        for (index, parameter) in op.signature.parameters.iter().enumerate() {
            let memory = match call.values[index] {
                Value::Tensor(tensor) => call.argument(
                    &tensor,
                    context.copies(&variant.plan, &op.signature, index, &tensor),
                    parameter.mutated,
                ),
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
        if let Some(apart) = variant.plan.apart.iter().find(|apart| call.views_overlap(&apart.views)) {
            return Err(call.refusal(apart.message.clone()));
        }
        Ok(call)
    }

    /// What the op returns.
    pub fn outputs(&self) -> Vec<Output> {
        self.each_output().collect()
    }

    /// [`Call::outputs`], for a caller that keeps them off the heap.
    #[doc(hidden)]
    pub fn each_output<Shape: FromIterator<i64>>(&self) -> impl Iterator<Item = Output<Shape>> {
        super::outputs(&self.variant.plan, &self.numbers)
    }

    /// Whether that output is a tensor that the caller brings.
    pub fn is_new(&self, output: usize) -> bool {
        matches!(self.variant.plan.results.get(output), Some(Returned::Buffer(..)))
    }

    /// Those of a new output of this shape, in a call that keeps formats. The caller brings it as if it were row-major.
    #[doc(hidden)]
    pub fn strides(&self, output: usize, shape: &[i64]) -> SmallVec<[i64; 8]> {
        let (plan, rank) = (&self.variant.plan, shape.len());
        let (mut strides, mut step) = (SmallVec::from_elem(0, rank), 1_i64);
        let place = |axis: usize| {
            strides[axis] = step;
            step = step.saturating_mul(shape[axis].max(1));
        };
        match plan.transposed.iter().find(|it| it.result == output) {
            Some(it) => it.order.iter().copied().rev().for_each(place),
            None if plan.channels_last.contains(&output) => {
                [1].into_iter().chain((2..rank).rev()).chain([0]).for_each(place)
            }
            None => (0..rank).rev().for_each(place),
        }
        strides
    }

    /// What the call first asks of its allocator, if its outputs are aligned to 16 bytes.
    #[doc(hidden)]
    pub fn temporary_bytes(&self) -> u64 {
        let returned = self.variant.plan.results.iter().map(|result| match *result {
            Returned::Buffer(buffer, _) => self.memory(Place::Buffer(buffer)).room(),
            _ => 0,
        });
        Allocation::padded(returned.fold(self.unplaced_bytes(), u64::saturating_sub))
    }

    /// The size of a workspace that holds all temporaries of this call, if its outputs are aligned to 16 bytes. On a
    /// GPU this loads the kernels.
    pub fn workspace_bytes(self) -> Result<u64, Error> {
        let temporaries = self.temporary_bytes();
        device::with(self.placement.id, self.op.level, 0, |device| {
            let (allocator, watch, marks) = (device, Watch::Nothing, Marks::default());
            let running =
                Running { call: &self, device, stream: 0, watch, marks, allocator, tuning_allocator: allocator };
            Ok(temporaries.saturating_add(Allocation::padded(running.most_scratch_bytes()?)))
        })
    }

    /// `outputs` has an entry for each of [`Call::outputs`], which is used only for a new tensor. On a GPU the work is
    /// queued on `stream`; on the CPU it has ended on return.
    ///
    /// # Safety
    /// Each tensor must describe valid memory. That of outputs and in-place arguments must be writable, and not in
    /// use elsewhere. The op's kernels must stay inside their tensors.
    pub unsafe fn run(self, outputs: &[Option<Tensor>], stream: u64) -> Result<(), Error> {
        // SAFETY: the contracts are the same.
        unsafe { self.run_with(outputs, stream, Temporaries::Own) }
    }

    /// [`Call::run`], with memory that the caller lends.
    ///
    /// # Safety
    /// As for [`Call::run`]. The lent memory must be valid on the device, and not in use elsewhere.
    pub unsafe fn run_with(mut self, outputs: &[Option<Tensor>], stream: u64, lent: Temporaries) -> Result<(), Error> {
        let plan = &self.variant.plan;
        if outputs.len() != plan.results.len() {
            return Err(self.refusal(format!("there are {} results, not {}", plan.results.len(), outputs.len())));
        }
        let mut staged_outputs = vec![];
        for (position, (result, output)) in plan.results.iter().zip(outputs).enumerate() {
            if let Returned::Buffer(buffer, shape) = result {
                let memory = self.output(*buffer, shape, output.as_ref());
                let memory = memory.map_err(|problem| self.refusal(format!("output {position} {problem}")))?;
                match output.filter(|it| plan.buffers[*buffer].aligned && it.address % 16 != 0) {
                    Some(misaligned) => staged_outputs.push((misaligned, Place::Buffer(*buffer))),
                    None => self.memory[self.values.len() + buffer] = memory,
                }
            }
        }
        let _range = oarlock_trace::span(Kind::Op, self.op.name(), Details::default);
        let (watch, id) = (self.op.source.watch()?, self.placement.id);
        if id != DeviceId::Cpu && matches!(watch, Watch::Bounds | Watch::BoundsAndRaces) {
            return Err(Error::Setting(format!(
                "OARLOCK_CHECK is set, but {} was called on {id}, where nothing can be checked; call it on CPU \
                 tensors, or unset the variable",
                self.op.name()
            )));
        }
        device::with(id, self.op.level, stream, |device| {
            let workspace;
            let (allocator, tuning_allocator): (&dyn Allocator, &dyn Allocator) = match lent {
                Temporaries::Own => (device, device),
                Temporaries::Allocator(allocator) => (allocator, allocator),
                Temporaries::Workspace(range) => {
                    workspace = Workspace::new(range);
                    (&workspace, device)
                }
            };
            let _temporaries = self.allocate(allocator)?;
            let marks = Marks::new(&self, watch)?;
            let running = Running { call: &self, device, stream, watch, marks, allocator, tuning_allocator };
            // SAFETY: the caller vouches for the tensors, and the rest is allocated.
            unsafe { running.take_steps(&staged_outputs) }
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
    fn admit(&self, tensor: &Tensor) -> Result<Memory, String> {
        let span = tensor.span().ok_or_else(|| format!("is too large: its shape is {:?}", tensor.shape))?;
        if tensor.address == 0 && !span.is_empty() {
            return Err("has no data".into());
        }
        match self.placement.id {
            first if first != tensor.device => Err(format!("is on {}, but the first tensor on {first}", tensor.device)),
            _ => Ok(Memory { address: tensor.address, span, is_temporary: false }),
        }
    }

    fn argument(&self, tensor: &Tensor, is_copied: bool, mutated: bool) -> Result<Memory, String> {
        let memory = self.admit(tensor)?;
        let repeats = |strides: &[i64]| tensor.shape.iter().zip(strides).any(|(&size, &step)| size > 1 && step == 0);
        if mutated && tensor.strides.is_some_and(repeats) && !tensor.is_empty() {
            return Err("is written in place, but is broadcast: several of its elements share an address".into());
        }
        match (is_copied, tensor.is_aligned()) {
            (true, _) => Ok(Memory::temporary(tensor.dtype.bytes_of(tensor.shape.iter().copied()).unwrap_or(0))),
            (false, true) => Ok(memory),
            (false, false) => Err("is not aligned to its elements' size".into()),
        }
    }

    /// A copy would hide a write from the other argument that shares its memory, or undo it when it is copied back.
    fn check_copies(&self) -> Result<(), Error> {
        let arguments = self.op.signature.parameters.iter().zip(&self.values).zip(&self.memory);
        let tensors = arguments.filter_map(|((parameter, value), memory)| match value {
            Value::Tensor(tensor) => Some((parameter, tensor, memory.is_temporary)),
            _ => None,
        });
        for (parameter, tensor, _) in tensors.clone().filter(|&(.., is_copied)| is_copied) {
            let mut others = tensors.clone().filter(|(other, ..)| !std::ptr::eq(*other, parameter));
            let clash = others.find(|(other, it, _)| (parameter.mutated || other.mutated) && share_memory(tensor, it));
            if let Some((other, ..)) = clash {
                let (name, other) = (&parameter.name, &other.name);
                return Err(self.refusal(format!(
                    "{name} and {other} share memory that the op writes, so {name} cannot be copied; pass it row-major, \
                     pass a clone of one, or name it in strided=[...]"
                )));
            }
        }
        Ok(())
    }

    fn views_overlap(&self, views: &[View; 2]) -> bool {
        // Temporaries have no address yet, and share memory with no other place.
        if views[0].place != views[1].place && views.iter().any(|view| self.memory(view.place).is_temporary) {
            return false;
        }
        let values = |nodes: &[usize]| nodes.iter().map(|&node| self.numbers.get(node)).collect::<Vec<_>>();
        let layouts = views.each_ref().map(|view| (values(&view.shape), values(&view.strides)));
        let [first, second] = [0, 1].map(|index| Tensor {
            address: self.memory(views[index].place).address.wrapping_add_signed(self.numbers.get(views[index].offset)),
            device: self.placement.id,
            dtype: views[index].dtype,
            shape: &layouts[index].0,
            strides: Some(&layouts[index].1),
        });
        share_memory(&first, &second)
    }

    fn output(&self, buffer: usize, shape: &[usize], tensor: Option<&Tensor>) -> Result<Memory, String> {
        let (dtype, sizes) =
            (self.variant.plan.buffers[buffer].dtype, shape.iter().map(|&size| self.numbers.get(size)));
        let fits = |tensor: &&Tensor| {
            let has_strides = tensor.strides.is_none_or(|strides| strides.len() == shape.len());
            tensor.dtype == dtype && sizes.clone().eq(tensor.shape.iter().copied()) && has_strides
        };
        let Some(tensor) = tensor.filter(fits).filter(|tensor| tensor.is_row_major() && tensor.is_aligned()) else {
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

    fn unplaced_bytes(&self) -> u64 {
        self.memory.iter().filter(|memory| memory.is_temporary).map(Memory::room).fold(0, u64::saturating_add)
    }

    /// Places all temporaries in one allocation.
    fn allocate<'d>(&mut self, allocator: &'d dyn Allocator) -> Result<Allocation<'d>, Error> {
        let allocation = Allocation::new(allocator, self.unplaced_bytes())?;
        let mut address = allocation.address;
        for memory in self.memory.iter_mut().filter(|memory| memory.is_temporary) {
            (memory.address, memory.span) = (address, address..address + memory.bytes());
            address += memory.room();
        }
        Ok(allocation)
    }

    /// Each argument that kernels cannot use as it is, with its copy and whether it is written.
    pub(super) fn staged(&self) -> impl Iterator<Item = (&Tensor<'a>, Tensor<'a>, bool)> {
        self.values.iter().zip(&self.memory).enumerate().filter_map(|(index, pair)| match pair {
            (Value::Tensor(tensor), &Memory { address, is_temporary: true, .. }) => {
                Some((tensor, Tensor { address, strides: None, ..*tensor }, self.may_write(Place::Argument(index))))
            }
            _ => None,
        })
    }
}
