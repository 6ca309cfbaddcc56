//! Takes the steps of a plan, once all of a call's tensors have memory.

use oarlock_abi::Watch;

use super::Call;
use super::marks::Marks;
use crate::device::{Allocator, Device};
use crate::plan::{Place, Step};
use crate::{Error, Tensor};

/// A call that is taking its steps.
pub(super) struct Running<'a> {
    pub call: &'a Call<'a>,
    pub device: &'a dyn Device,
    pub stream: u64,
    pub watch: Watch,
    pub marks: Marks,
    pub allocator: &'a dyn Allocator,
    /// A workspace has no room for the copies that tuning makes.
    pub tuning_allocator: &'a dyn Allocator,
}

impl Running<'_> {
    /// # Safety
    /// All of the call's memory must be valid, and so must the outputs that it has copies of.
    pub unsafe fn take_steps(&self, staged_outputs: &[(Tensor, Place)]) -> Result<(), Error> {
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
            for (given, place) in staged_outputs {
                self.copy(given, &Tensor { address: self.call.memory(*place).address, ..*given })?;
            }
            let mut written = self.call.staged().filter(|&(.., is_written)| is_written);
            written.try_for_each(|(given, copy, _)| self.copy(given, &copy))?;
        }
        self.marks.check_results(self.call)
    }

    /// # Safety
    /// All of the call's memory must be valid.
    pub unsafe fn zero(&self, place: Place) -> Result<(), Error> {
        self.marks.set(place);
        match self.call.memory(place) {
            memory if memory.span.is_empty() => Ok(()),
            // SAFETY: a valid plan zeroes only what is dense and writable.
            memory => unsafe { self.device.zero(memory.address, memory.bytes()) },
        }
    }
}
