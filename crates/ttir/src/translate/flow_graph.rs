//! The order and the dominators of a region's blocks.

use rustc_hash::FxHashMap;

use super::Result;
use crate::syntax::Block;

/// Indexed as the region's blocks; 0 is the entry. Blocks that cannot be reached have no edges.
pub struct FlowGraph {
    pub successors: Vec<Vec<usize>>,
    /// How many edges enter each block.
    pub entries: Vec<usize>,
    /// The blocks that each block immediately dominates, each after all that lead to it.
    pub dominated: Vec<Vec<usize>>,
}

impl FlowGraph {
    pub fn new(blocks: &[Block]) -> Result<FlowGraph> {
        if blocks.is_empty() {
            return Err("it has no body".into());
        }
        let labels: FxHashMap<&str, usize> = blocks.iter().map(|block| block.label).zip(0..).collect();
        let mut successors = vec![vec![]; blocks.len()];
        let mut entries = vec![0; blocks.len()];
        let mut reached = vec![0];
        while let Some(block) = reached.pop() {
            for label in blocks[block].operations.last().iter().flat_map(|last| &last.successors) {
                let next = *labels.get(label).ok_or_else(|| format!("there is no block {label}"))?;
                successors[block].push(next);
                entries[next] += 1;
                if entries[next] == 1 && next != 0 {
                    reached.push(next);
                }
            }
        }
        let dominated = dominator_tree(&successors, entries.clone()).ok_or("its `cf` branches form a loop")?;
        Ok(FlowGraph { successors, entries, dominated })
    }
}

/// `None` if the graph has a cycle.
fn dominator_tree(successors: &[Vec<usize>], mut waiting: Vec<usize>) -> Option<Vec<Vec<usize>>> {
    let mut dominated = vec![vec![]; successors.len()];
    let mut parents: Vec<Option<usize>> = vec![None; successors.len()];
    let mut depths = vec![0; successors.len()];
    let mut ready = if waiting[0] == 0 { vec![0] } else { return None };
    while let Some(block) = ready.pop() {
        if let Some(parent) = parents[block] {
            dominated[parent].push(block);
            depths[block] = depths[parent] + 1;
        }
        for &next in &successors[block] {
            let (mut a, mut b) = (block, parents[next].unwrap_or(block));
            while a != b {
                (a, b) = if depths[a] < depths[b] { (a, parents[b]?) } else { (parents[a]?, b) };
            }
            parents[next] = Some(a);
            waiting[next] -= 1;
            if waiting[next] == 0 {
                ready.push(next);
            }
        }
    }
    waiting.iter().all(|&edges| edges == 0).then_some(dominated)
}
