//! Buffers in the per-thread arena. Those that are never alive together share a place.

use oarlock_ir::{Function, Loc, LoopOp, Op, rewrite};

use crate::expr::Buffer;

const LINE: u64 = 64;
/// Whole vectors may be read past the end of a buffer.
const SLACK: u64 = 2048;

struct Lifetime {
    bytes: u64,
    born: u32,
    last_used: Option<u32>,
    loc: Loc,
}

#[derive(Default)]
pub struct Scratch {
    buffers: Vec<Lifetime>,
    now: u32,
    /// For each open loop of the kernel: when it began, and the older buffers that it uses.
    loops: Vec<(u32, Vec<Buffer>)>,
}

impl Scratch {
    /// Buffers that were last used before a tick may share a place with those made after it.
    pub fn tick(&mut self) {
        self.now += 1;
    }

    pub fn allocate(&mut self, bytes: u64, loc: Loc) -> Buffer {
        self.buffers.push(Lifetime { bytes: bytes.next_multiple_of(LINE), born: self.now, last_used: None, loc });
        Buffer(self.buffers.len() as u32 - 1)
    }

    /// Makes a buffer keep its contents from one iteration of the innermost loop to the next.
    pub fn outlive_iteration(&mut self, buffer: Buffer) {
        self.buffers[buffer.0 as usize].born = self.loops.last().expect("a loop is open").0 - 1;
    }

    /// Makes a buffer keep its contents from one program to the next.
    pub fn outlive_program(&mut self, buffer: Buffer) {
        let lifetime = &mut self.buffers[buffer.0 as usize];
        (lifetime.born, lifetime.last_used) = (0, Some(u32::MAX));
    }

    pub fn touch(&mut self, buffer: Buffer) {
        let lifetime = &mut self.buffers[buffer.0 as usize];
        lifetime.last_used = lifetime.last_used.max(Some(self.now));
        if let Some((_, used)) = self.loops.iter_mut().find(|(began, _)| lifetime.born < *began) {
            used.push(buffer);
        }
    }

    pub fn enter_loop(&mut self) {
        self.tick();
        self.loops.push((self.now, vec![]));
    }

    pub fn leave_loop(&mut self) {
        let (_, used) = self.loops.pop().expect("a loop is open");
        used.into_iter().for_each(|buffer| self.touch(buffer));
    }

    /// The size of the largest buffer that a program uses, and where it was asked for.
    pub fn largest(&self) -> Option<(u64, Loc)> {
        let used = self.buffers.iter().filter(|buffer| buffer.last_used.is_some_and(|time| time != u32::MAX));
        used.map(|buffer| (buffer.bytes, buffer.loc)).max_by_key(|(bytes, _)| *bytes)
    }

    /// Gives each buffer the lowest place that is free for its lifetime. Returns the arena's size too.
    pub fn place(&self, function: &Function) -> (Function, u64) {
        let mut by_birth: Vec<usize> = (0..self.buffers.len()).collect();
        by_birth.sort_by_key(|&index| self.buffers[index].born);
        let (mut offsets, mut size) = (vec![0; self.buffers.len()], 0);
        let mut alive: Vec<(u64, u64, u32)> = vec![];
        for index in by_birth {
            let Lifetime { bytes, born, last_used: Some(last_used), .. } = self.buffers[index] else { continue };
            alive.retain(|&(_, _, until)| until >= born);
            alive.sort();
            let start = alive.iter().fold(0, |at, &(start, end, _)| if at + bytes <= start { at } else { end });
            alive.push((start, start + bytes, last_used));
            offsets[index] = start;
            size = size.max(start + bytes + SLACK);
        }
        let placed = rewrite(function, &|rewriter, inst, operands| {
            let Op::Loop(LoopOp::Buffer(index)) = inst.op else { return None };
            Some(vec![rewriter.b.add_bytes(operands[0], offsets[index as usize] as i64)])
        });
        (placed, size)
    }
}
