//! Results that are a buffer with its axes in another order.
//!
//! A plan ends by copying each to a row-major buffer, as C and Paddle want it. PyTorch takes the first buffer itself.

use serde::{Deserialize, Serialize};

use super::{Plan, Returned};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Transposed {
    pub result: usize,
    /// What the result is copied from.
    pub buffer: usize,
    /// The result's axes in that buffer, outermost first.
    pub order: Vec<usize>,
    /// The steps that make the copy.
    pub steps: Vec<usize>,
}

impl Plan {
    /// The plan that returns those buffers, with no copy. It is yet to be validated.
    pub fn without_transposing(&self) -> Result<Plan, String> {
        let mut plan = self.clone();
        for it in &self.transposed {
            match plan.results.get_mut(it.result) {
                Some(Returned::Buffer(buffer, shape))
                    if it.order.len() == shape.len() && (0..shape.len()).all(|axis| it.order.contains(&axis)) =>
                {
                    // Nothing uses the copy any more, so one element will do.
                    plan.buffers[std::mem::replace(buffer, it.buffer)].shape.clear();
                }
                _ => return Err("a plan has a malformed transposed result".into()),
            }
        }
        let mut indices = 0..;
        plan.steps
            .retain(|_| indices.next().is_some_and(|at| !self.transposed.iter().any(|it| it.steps.contains(&at))));
        Ok(plan)
    }
}
