//! Interprets a case, to learn which elements it touches and what it leaves there. A case with more than one right
//! answer is refused.

use std::collections::BTreeMap;

use oarlock_interp::{Access, Launch, Memory};

use crate::case::{Buffer, Case};

const SPACING: u64 = 1 << 48;

/// How far from its origin a buffer may be touched, in bytes. An `i32` offset that wraps stays within it.
const REACH: i64 = 1 << 35;

const FUEL: u64 = 4_000_000;

/// Scattered accesses cost a page each.
const MAX_PAGES: usize = 1000;

pub struct Cell {
    pub bits: u64,
    last_store: Option<Access>,
    /// The first program to touch it, and whether another has.
    program: u64,
    shared: bool,
    only_atomics: bool,
}

impl Cell {
    pub fn is_written(&self) -> bool {
        self.last_store.is_some()
    }
}

/// The elements that active lanes touch, by their index, for each buffer of the case.
pub struct Trace(pub Vec<(Buffer, BTreeMap<i64, Cell>)>);

pub fn trace(case: &Case) -> Result<Trace, String> {
    let buffers = case.buffers();
    let arguments = case.words(|buffer| (buffers.partition_point(|&other| other < buffer) as u64 + 1) * SPACING);
    let mut trace = Trace(buffers.into_iter().map(|buffer| (buffer, BTreeMap::new())).collect());
    let launch = Launch { arguments: &arguments, grid: case.grid, fuel: FUEL };
    oarlock_interp::run(&case.function, &launch, &mut trace).map_err(|error| error.message)?;
    let mut pages = 0;
    for (buffer, cells) in &trace.0 {
        if cells.values().any(|cell| cell.shared && cell.is_written() && !cell.only_atomics) {
            return Err(format!("programs race in buffer {}", buffer.id));
        }
        let mut touched: Vec<i64> = cells.keys().map(|index| (index * i64::from(buffer.elem.bytes())) >> 12).collect();
        touched.dedup();
        pages += touched.len();
    }
    if pages > MAX_PAGES { Err("it touches too many pages".into()) } else { Ok(trace) }
}

impl Trace {
    pub fn writes(&self) -> bool {
        self.0.iter().any(|(_, cells)| cells.values().any(Cell::is_written))
    }

    /// The most elements from the first that is touched in a buffer to the last.
    pub fn widest_span(&self) -> i64 {
        let span = |cells: &BTreeMap<i64, Cell>| Some(cells.keys().next_back()? - cells.keys().next()?);
        self.0.iter().filter_map(|(_, cells)| span(cells)).max().unwrap_or(0)
    }

    fn cell(&mut self, access: Access) -> Result<&mut Cell, String> {
        let nearest = access.address.wrapping_add(SPACING / 2) / SPACING;
        let (buffer, cells) = self.0.get_mut(nearest.wrapping_sub(1) as usize).ok_or("a pointer is in no buffer")?;
        let (offset, width) = (access.address.wrapping_sub(nearest * SPACING) as i64, i64::from(access.bytes));
        if offset.abs() > REACH || offset % width != 0 || access.bytes != buffer.elem.bytes() {
            return Err(format!("an access is not to an element of buffer {}", buffer.id));
        }
        let cell = cells.entry(offset / width).or_insert_with(|| Cell {
            bits: buffer.initial(offset / width),
            last_store: None,
            program: access.program,
            shared: false,
            only_atomics: true,
        });
        cell.shared |= cell.program != access.program;
        cell.only_atomics &= access.atomic;
        Ok(cell)
    }
}

impl Memory for Trace {
    fn load(&mut self, access: Access) -> Result<u64, String> {
        Ok(self.cell(access)?.bits)
    }

    fn store(&mut self, access: Access, bits: u64) -> Result<(), String> {
        let cell = self.cell(access)?;
        // Even equal bits could differ in compiled code, but only as zeros or NaNs do, which compare as equal.
        if !access.atomic && cell.bits != bits && cell.last_store.is_some_and(|last| last.step == access.step) {
            return Err("two lanes store different values to one address".into());
        }
        (cell.bits, cell.last_store) = (bits, Some(access));
        Ok(())
    }
}
