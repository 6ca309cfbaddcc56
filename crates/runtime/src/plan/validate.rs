//! Checks every reference in a plan, so that nothing else need.

use oarlock_gpu::MAX_DESCRIPTOR_RANK;

use super::{Node, NodeId, Operand, Pattern, Piece, Place, Plan, Returned, Signature, Step, View};
use crate::MAX_RANK;

impl Plan {
    pub fn validate(&self, signature: &Signature) -> Result<(), String> {
        let problem = if self.accepts.len() != signature.parameters.len() {
            "arguments"
        } else if !self.nodes.iter().enumerate().all(|(index, node)| self.is_valid_node(node, index)) {
            "numbers"
        } else if !self.buffers.iter().all(|buffer| self.is_shape(&buffer.shape)) {
            "buffers"
        } else if !self.steps.iter().all(|step| self.is_valid_step(step, signature)) {
            "steps"
        } else if !self.apart.iter().flat_map(|apart| &apart.views).all(|view| self.is_view(view)) {
            "views"
        } else if !self.has_valid_results(signature) {
            "results"
        } else {
            return Ok(());
        };
        Err(format!("a plan of {} has malformed {problem}", signature.name))
    }

    fn is_valid_node(&self, node: &Node, index: NodeId) -> bool {
        match *node {
            Node::Int(_) | Node::Float(_) | Node::Processors | Node::SharedMemory => true,
            Node::Misalignment(parameter) => self.rank(parameter).is_some(),
            Node::Size(parameter, axis) | Node::Stride(parameter, axis) => {
                self.rank(parameter).is_some_and(|rank| axis < rank)
            }
            Node::Attribute(parameter) => matches!(self.accepts.get(parameter), Some(Pattern::Int | Pattern::Float)),
            Node::Item(parameter, item) => {
                matches!(self.accepts.get(parameter), Some(&Pattern::Ints(count)) if item < count)
            }
            Node::Unary(_, value) | Node::Guard { value, .. } => value < index,
            Node::Binary(_, left, right) => left.max(right) < index,
            Node::Require { condition, ref message } => {
                let is_later = |piece: &Piece| matches!(*piece, Piece::Int(node) | Piece::Float(node) if node >= index);
                condition < index && !message.iter().any(is_later)
            }
        }
    }

    /// Of a parameter that is a tensor.
    fn rank(&self, parameter: usize) -> Option<usize> {
        match self.accepts.get(parameter)? {
            Pattern::Tensor(_, rank) | Pattern::ChannelsLast(_, rank) => Some(*rank),
            _ => None,
        }
    }

    fn has_nodes(&self, nodes: &[NodeId]) -> bool {
        nodes.iter().all(|&node| node < self.nodes.len())
    }

    fn is_shape(&self, sizes: &[NodeId]) -> bool {
        sizes.len() <= MAX_RANK && self.has_nodes(sizes)
    }

    fn is_view(&self, view: &View) -> bool {
        let has_axes = self.is_shape(&view.shape) && view.shape.len() == view.strides.len();
        has_axes && self.has_place(view.place) && self.has_nodes(&view.strides) && self.has_nodes(&[view.offset])
    }

    fn has_place(&self, place: Place) -> bool {
        match place {
            Place::Argument(index) => self.rank(index).is_some(),
            Place::Buffer(index) => index < self.buffers.len(),
        }
    }

    fn is_valid_step(&self, step: &Step, signature: &Signature) -> bool {
        let can_zero = |&place: &Place| {
            let is_kept = |index: usize| !signature.parameters[index].mutated || self.is_strided(signature, index);
            self.has_place(place) && !matches!(place, Place::Argument(index) if is_kept(index))
        };
        let is_valid_operand = |operand: &Operand| match *operand {
            Operand::Pointer(place, offset) => self.has_place(place) && self.has_nodes(&[offset]),
            Operand::Scalar(_, value) => self.has_nodes(&[value]),
            Operand::Descriptor(ref it) => {
                let is_rank = (1..=MAX_DESCRIPTOR_RANK).contains(&it.shape.len()) && it.shape.len() == it.strides.len();
                let numbers = [&it.shape[..], &it.strides, &[it.offset]].concat();
                is_rank && self.has_place(it.place) && self.has_nodes(&numbers)
            }
        };
        match step {
            Step::Zero(place) => can_zero(place),
            Step::Launch(launch) => {
                !launch.configs.is_empty()
                    && self.has_nodes(&launch.key)
                    && launch.configs.iter().all(|config| {
                        self.has_nodes(&config.grid)
                            && config.operands.iter().all(is_valid_operand)
                            && config.zeroed.iter().all(can_zero)
                    })
            }
        }
    }

    fn has_valid_results(&self, signature: &Signature) -> bool {
        let mut taken = vec![false; self.buffers.len()];
        let has_channels =
            |&index: &usize| matches!(self.results.get(index), Some(Returned::Buffer(_, it)) if it.len() >= 3);
        self.channels_last.iter().all(has_channels)
            && self.structure.iter().all(|structure| self.has_nodes(&structure.numbers))
            && self.results.iter().all(|result| match *result {
                Returned::None => true,
                Returned::Argument(index) => {
                    self.has_place(Place::Argument(index)) && signature.parameters[index].mutated
                }
                Returned::Buffer(index, ref shape) => {
                    self.is_shape(shape) && taken.get_mut(index).is_some_and(|taken| !std::mem::replace(taken, true))
                }
            })
    }
}
