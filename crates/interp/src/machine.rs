//! Runs programs: control flow, the ops with regions, and the ops with effects.

use std::rc::Rc;
use std::time::Instant;

use oarlock_abi::SiteKind;
use oarlock_ir::{Atomic, Elem, Error, Function, Inst, Loc, Op, Region, TileOp, Type, Value};

use crate::{Access, Launch, Memory, Report, pointwise, tiles};

type Tile = Rc<[u64]>;
type Result<T> = std::result::Result<T, Error>;

struct Machine<'a> {
    function: &'a Function,
    memory: &'a mut dyn Memory,
    grid: [u32; 3],
    program: u64,
    values: Vec<Tile>,
    reports: Vec<Report>,
    /// Only ever falls, so it also tells one step from another.
    fuel: u64,
    started: Instant,
}

pub fn run(function: &Function, launch: &Launch, memory: &mut dyn Memory) -> Result<Vec<Report>> {
    let Launch { arguments, grid, fuel } = *launch;
    let params = &function.body.args;
    if arguments.len() != params.len() {
        return Err(function.error(Loc(0), format!("{} arguments for {} parameters", arguments.len(), params.len())));
    }
    let argument = |(&word, &param): (&u64, &Value)| scalar(word & function.ty(param).elem.ones());
    let arguments: Vec<Tile> = arguments.iter().zip(params).map(argument).collect();
    let values = vec![Tile::default(); function.types.len()];
    let mut machine =
        Machine { function, memory, grid, program: 0, values, reports: vec![], fuel, started: Instant::now() };
    for program in 0..grid.into_iter().map(u64::from).product() {
        machine.program = program;
        machine.region(&function.body, arguments.clone())?;
    }
    Ok(machine.reports)
}

fn scalar(bits: u64) -> Tile {
    [bits].into()
}

fn lane(tiles: &[Tile], index: usize) -> impl Iterator<Item = Tile> {
    tiles.iter().map(move |tile| scalar(tile[index]))
}

fn set_lane(tiles: &mut [Vec<u64>], index: usize, scalars: &[Tile]) {
    tiles.iter_mut().zip(scalars).for_each(|(tile, scalar)| tile[index] = scalar[0]);
}

impl Machine<'_> {
    fn get(&self, values: &[Value]) -> Vec<Tile> {
        values.iter().map(|value| self.values[value.index()].clone()).collect()
    }

    fn set(&mut self, values: &[Value], tiles: Vec<Tile>) {
        values.iter().zip(tiles).for_each(|(value, tile)| self.values[value.index()] = tile);
    }

    fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.function.ty(value)).collect()
    }

    fn burn(&mut self, lanes: usize, loc: Loc) -> Result<()> {
        let left = self.fuel.checked_sub(1 + lanes as u64);
        self.fuel = left.ok_or_else(|| self.function.error(loc, "the run is out of fuel"))?;
        Ok(())
    }

    fn lane_error(&self, inst: &Inst, lane: usize, problem: &str) -> Error {
        self.function.error(inst.loc, format!("program {}, lane {lane}: {problem}", self.program))
    }

    fn region(&mut self, region: &Region, args: Vec<Tile>) -> Result<Vec<Tile>> {
        self.burn(0, Loc(0))?;
        self.set(&region.args, args);
        for inst in &region.insts {
            let results = self.inst(inst, self.get(&inst.operands))?;
            self.burn(results.iter().map(|tile| tile.len()).sum(), inst.loc)?;
            self.set(&inst.results, results);
        }
        Ok(self.get(&region.yields))
    }

    fn inst(&mut self, inst: &Inst, mut operands: Vec<Tile>) -> Result<Vec<Tile>> {
        let result = || self.function.ty(inst.results[0]);
        match &inst.op {
            Op::Const(bits) => Ok(vec![vec![*bits; result().lanes() as usize].into()]),
            Op::Map(op) => {
                let elems: Vec<Elem> = inst.operands.iter().map(|&value| self.function.ty(value).elem).collect();
                let (elem, mut inputs) = (result().elem, vec![0; operands.len()]);
                let compute = |lane: usize| {
                    inputs.iter_mut().zip(&operands).for_each(|(input, tile)| *input = tile[lane]);
                    pointwise::apply(*op, &elems, &inputs, elem)
                };
                Ok(vec![(0..operands[0].len()).map(compute).collect()])
            }
            Op::If => self.region(&inst.regions[usize::from(operands[0][0] == 0)], vec![]),
            Op::For => {
                let elem = self.function.ty(inst.operands[0]).elem;
                let (mut index, end, step) = (operands[0][0], operands[1][0], operands[2][0]);
                let mut carried = operands.split_off(3);
                while elem.signed(index) < elem.signed(end) {
                    carried = self.region(&inst.regions[0], [vec![scalar(index)], carried].concat())?;
                    index = index.wrapping_add(step) & elem.ones();
                }
                Ok(carried)
            }
            Op::While => loop {
                let mut passed = self.region(&inst.regions[0], operands)?;
                if passed.remove(0)[0] == 0 {
                    return Ok(passed);
                }
                operands = self.region(&inst.regions[1], passed)?;
            },
            Op::Tile(op) => Ok(self.tile_op(inst, op, &operands)?.into_iter().map(Tile::from).collect()),
            Op::Loop(_) => unreachable!("the verifier admits only tile IR"),
        }
    }

    fn tile_op(&mut self, inst: &Inst, op: &TileOp, operands: &[Tile]) -> Result<Vec<Vec<u64>>> {
        let (inputs, outputs) = (self.types(&inst.operands), self.types(&inst.results));
        let mut results: Vec<Vec<u64>> = outputs.iter().map(|ty| vec![0; ty.lanes() as usize]).collect();
        let lanes = 0..operands.first().map_or(0, |tile| tile.len());
        let active = |mask: usize| lanes.clone().filter(move |&lane| operands[mask][lane] == 1);
        match *op {
            TileOp::ProgramId(axis) => {
                let faster: u64 = self.grid[..axis.into()].iter().map(|&size| u64::from(size)).product();
                results[0][0] = self.program / faster % u64::from(self.grid[usize::from(axis)]);
            }
            TileOp::NumPrograms(axis) => results[0][0] = self.grid[usize::from(axis)].into(),
            TileOp::Clock => results[0][0] = self.started.elapsed().as_nanos() as u64,
            TileOp::Split => lanes.for_each(|lane| results[lane % 2][lane / 2] = operands[0][lane]),
            TileOp::Load { .. } => {
                results[0].copy_from_slice(&operands[2]);
                for lane in active(1) {
                    let loaded = self.memory.load(self.access(operands[0][lane], outputs[0].elem, false));
                    results[0][lane] = loaded.map_err(|problem| self.lane_error(inst, lane, &problem))?;
                }
            }
            TileOp::Store => {
                for lane in active(2) {
                    let access = self.access(operands[0][lane], inputs[1].elem, false);
                    let stored = self.memory.store(access, operands[1][lane]);
                    stored.map_err(|problem| self.lane_error(inst, lane, &problem))?;
                }
            }
            TileOp::Atomic(kind, _) => {
                let elem = outputs.first().unwrap_or(&inputs[1]).elem;
                for lane in active(operands.len() - 1) {
                    let words: Vec<u64> = operands.iter().map(|tile| tile[lane]).collect();
                    let old =
                        self.atomic(kind, elem, &words).map_err(|problem| self.lane_error(inst, lane, &problem))?;
                    set_lane(&mut results, lane, &[scalar(old)]);
                }
            }
            TileOp::Report(ref kind) => {
                for lane in active(0) {
                    if let SiteKind::Assert { message } = kind {
                        return Err(self.lane_error(inst, lane, &format!("assertion failed: {message}")));
                    }
                    let values = operands[1..].iter().map(|tile| tile[lane]).collect();
                    let location = self.function.location(inst.loc).clone();
                    self.reports.push(Report { kind: kind.clone(), location, program: self.program, lane, values });
                }
            }
            TileOp::ForEachLane => {
                for index in lanes {
                    set_lane(&mut results, index, &self.region(&inst.regions[0], lane(operands, index).collect())?);
                }
            }
            TileOp::Reduce { axis } => self.fold_lines(inst, operands, axis, false, |line, _, so_far| {
                set_lane(&mut results, line, so_far);
            })?,
            TileOp::Scan { axis, reverse } => {
                self.fold_lines(inst, operands, axis, reverse, |_, position, so_far| {
                    set_lane(&mut results, position, so_far);
                })?
            }
            _ => {
                let operands: Vec<&[u64]> = operands.iter().map(|tile| &tile[..]).collect();
                results[0] = tiles::apply(op, &inputs, &operands, outputs[0]);
            }
        }
        Ok(results)
    }

    /// Combines each line along `axis` from one end to the other. At each element, `visit` gets the line's number,
    /// the element's position and the result so far.
    fn fold_lines(
        &mut self,
        inst: &Inst,
        operands: &[Tile],
        axis: u8,
        reverse: bool,
        mut visit: impl FnMut(usize, usize, &[Tile]),
    ) -> Result<()> {
        let (shape, axis) = (self.function.ty(inst.operands[0]).shape, usize::from(axis));
        let (length, stride) = (shape.dim(axis) as usize, tiles::stride(shape, axis));
        for (line, start) in tiles::line_starts(shape, axis).into_iter().enumerate() {
            let mut so_far = vec![];
            for step in 0..length {
                let position = start + stride * if reverse { length - 1 - step } else { step };
                so_far.extend(lane(operands, position));
                if step > 0 {
                    so_far = self.region(&inst.regions[0], so_far)?;
                }
                visit(line, position, &so_far);
            }
        }
        Ok(())
    }

    fn access(&self, address: u64, elem: Elem, atomic: bool) -> Access {
        Access { address, bytes: elem.bytes(), program: self.program, step: self.fuel, atomic }
    }

    /// `words` are the pointer and the values. Returns what memory held.
    fn atomic(&mut self, kind: Atomic, elem: Elem, words: &[u64]) -> std::result::Result<u64, String> {
        let access = self.access(words[0], elem, true);
        let old = self.memory.load(access)?;
        let new = match kind {
            Atomic::Load => return Ok(old),
            Atomic::Store | Atomic::Exchange => words[1],
            Atomic::CompareExchange if old == words[1] => words[2],
            Atomic::CompareExchange => old,
            Atomic::Update(op) => pointwise::binary(op, elem, old, words[1]),
        };
        self.memory.store(access, new).map(|()| old)
    }
}
