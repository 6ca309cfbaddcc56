//! Builds random kernels that have exactly one right answer.
//!
//! Floats are summed only where they are small integers, so that every order gives the same sum. The sign of a zero
//! and the bits of a NaN are never observed. Stores mostly go to addresses that are apart, and the oracle refuses
//! the kernels where they do not.

mod addresses;
mod control;
mod dots;
mod idioms;
mod irregular;
mod masks;
mod reductions;
mod statements;
mod strips;
mod values;

use oarlock_ir::{Binary, Builder, Elem, Location, Shape, TileOp, Type, Value, remove_dead_code, verify_tile};

use crate::case::{Argument, Buffer, Case, ELEMS, element};
use crate::oracle::{Trace, trace};
use crate::rng::{Rng, mix};

/// The first kernel of this seed that writes something and that the oracle accepts.
pub fn valid_case(seed: u64) -> (Case, Trace) {
    let mut seeds = Rng(mix(seed));
    let attempt = |_| {
        let case = Generator::new(Rng(seeds.word())).case();
        verify_tile(&case.function).unwrap_or_else(|error| panic!("seed {seed} is ill formed: {error}\n{case}"));
        trace(&case).ok().filter(Trace::writes).map(|trace| (case, trace))
    };
    (0..100).find_map(attempt).unwrap_or_else(|| panic!("seed {seed} gives no valid kernel"))
}

/// What a value must be.
#[derive(Clone, Copy, PartialEq)]
struct Want {
    ty: Type,
    /// Whether each lane must be an integer of at most [`crate::case::SMALL`].
    small: bool,
}

impl Want {
    fn any(elem: Elem, shape: Shape) -> Want {
        Want { ty: Type { elem, shape }, small: false }
    }

    fn small(elem: Elem, shape: Shape) -> Want {
        Want { ty: Type { elem, shape }, small: true }
    }

    fn shaped(self, dims: &[u32]) -> Want {
        Want { ty: Type::tile(self.ty.elem, dims), ..self }
    }

    fn of(self, elem: Elem) -> Want {
        Want { ty: self.ty.with_elem(elem), ..self }
    }
}

struct Generator {
    b: Builder,
    rng: Rng,
    arguments: Vec<Argument>,
    params: Vec<Value>,
    /// The values in scope that may be used again.
    pool: Vec<(Value, Want)>,
    /// The `i32` indices of the enclosing loops.
    iterations: Vec<Value>,
    /// How many more compound values and statements may be built.
    budget: i32,
    /// Few shapes and types in one kernel make its values meet.
    shapes: Vec<Shape>,
    elems: Vec<Elem>,
    /// The chance, in percent, of an unusual spelling.
    oddity: usize,
    /// The pointers to memory that is both read and written, and the seeds of the layouts used there.
    work: Vec<(Value, Elem)>,
    layouts: Vec<u64>,
    grid: [u32; 3],
    aliased: bool,
    contract: bool,
}

impl AsMut<Builder> for Generator {
    fn as_mut(&mut self) -> &mut Builder {
        &mut self.b
    }
}

impl Generator {
    fn new(mut rng: Rng) -> Generator {
        Generator {
            b: Builder::new("random", vec![Location::default()]),
            arguments: vec![],
            params: vec![],
            pool: vec![],
            iterations: vec![],
            budget: rng.pick(&[3, 6, 10, 20]),
            shapes: vec![],
            elems: vec![],
            oddity: rng.pick(&[0, 5, 15, 40]),
            work: vec![],
            layouts: vec![rng.word(), rng.word()],
            grid: rng.pick(&[[1, 1, 1], [1, 1, 1], [2, 1, 1], [3, 1, 1], [5, 1, 1], [2, 3, 1], [4, 2, 1], [2, 1, 2]]),
            aliased: rng.percent(30),
            contract: rng.percent(50),
            rng,
        }
    }

    fn case(mut self) -> Case {
        for _ in 0..self.rng.between(1, 2) {
            let (shape, common) = (self.new_shape(), self.rng.pick(&[Elem::F32, Elem::F32, Elem::I32]));
            self.shapes.push(shape);
            self.elems.push(if self.rng.percent(50) { common } else { self.rng.pick(&ELEMS) });
        }
        let only_idioms = std::env::var_os("OARLOCK_TEST_IDIOMS").is_some();
        if !only_idioms {
            self.statements();
        }
        match self.rng.below(if only_idioms { 4 } else { 12 }) {
            0 | 4 | 5 => self.idiom(),
            1..4 => self.irregular(),
            _ => {}
        }
        if !only_idioms {
            self.output();
        }
        let Generator { b, mut rng, arguments, grid, aliased, contract, .. } = self;
        let mut function = b.finish();
        remove_dead_code(&mut function);
        Case { function, grid, arguments, aliased, contract, streaming: rng.percent(25), checked: rng.percent(12) }
    }

    fn odd(&mut self) -> bool {
        self.rng.percent(self.oddity)
    }

    fn new_shape(&mut self) -> Shape {
        let rank = self.rng.pick(&[0, 1, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4]);
        let mut left = self.rng.pick(&[5, 8, 10, 10, 12]);
        let mut dims = vec![1; rank];
        for axis in self.rng.order(rank) {
            let log2 = self.rng.between(0, left.min([0, 9, 7, 5, 4][rank])).max(self.rng.between(0, left.min(4)));
            (dims[axis], left) = (1 << log2, left - log2);
        }
        Shape::new(&dims)
    }

    fn shape(&mut self) -> Shape {
        if self.rng.percent(85) { self.rng.pick(&self.shapes) } else { self.new_shape() }
    }

    /// A type that memory can hold.
    fn elem(&mut self) -> Elem {
        if self.rng.percent(75) { self.rng.pick(&self.elems) } else { self.rng.pick(&ELEMS) }
    }

    /// The size of one more axis that keeps a tile of this shape affordable.
    fn extra_dim(&mut self, shape: Shape) -> u32 {
        1 << self.rng.between(0, (13 - i64::from(shape.index_bits())).clamp(0, 9))
    }

    fn param(&mut self, elem: Elem, argument: Argument) -> Value {
        let same = |index: &usize| self.arguments[*index] == argument && self.b.ty(self.params[*index]).elem == elem;
        if let Some(index) = (0..self.params.len()).find(same) {
            return self.params[index];
        }
        self.new_param(elem, argument)
    }

    fn new_param(&mut self, elem: Elem, argument: Argument) -> Value {
        let prefix = if elem == Elem::Ptr { "p" } else { "n" };
        let param = self.b.param(&format!("{prefix}{}", self.params.len()), elem);
        self.params.push(param);
        self.arguments.push(argument);
        param
    }

    fn new_buffer(&mut self, elem: Elem, small: bool) -> Buffer {
        Buffer { id: self.params.len() as u64, elem, small }
    }

    fn new_pointer(&mut self, elem: Elem, small: bool) -> Value {
        let buffer = self.new_buffer(elem, small);
        self.new_param(Elem::Ptr, Argument::Pointer(buffer, 0))
    }

    /// A scalar with these bits, known when compiling or only when running.
    fn scalar(&mut self, elem: Elem, value: i64) -> Value {
        if self.rng.percent(50) { self.b.int(elem, value) } else { self.param(elem, Argument::Scalar(value)) }
    }

    fn uniform(&mut self, ty: Type, value: i64) -> Value {
        let scalar = self.scalar(ty.elem, value);
        self.broadcast(scalar, ty.shape)
    }

    fn literal(&mut self, want: Want) -> Value {
        let bits = element(&mut self.rng, want.ty.elem, want.small);
        self.uniform(want.ty, bits as i64)
    }

    /// `tile op value`, with the value a constant or a parameter.
    fn with(&mut self, op: Binary, tile: Value, value: i64) -> Value {
        let other = self.uniform(self.b.ty(tile), value);
        self.commuted(op, tile, other)
    }

    fn commuted(&mut self, op: Binary, a: Value, b: Value) -> Value {
        let commutes = matches!(op, Binary::Add | Binary::Mul | Binary::And | Binary::Or);
        if commutes && self.rng.percent(50) { self.b.binary(op, b, a) } else { self.b.binary(op, a, b) }
    }

    fn broadcast(&mut self, value: Value, shape: Shape) -> Value {
        self.b.op(TileOp::Broadcast, &[value], Type { shape, ..self.b.ty(value) })
    }

    fn reshape(&mut self, value: Value, dims: &[u32]) -> Value {
        self.b.op(TileOp::Reshape, &[value], Type::tile(self.b.ty(value).elem, dims))
    }

    fn permute(&mut self, value: Value, order: &[usize]) -> Value {
        let ty = self.b.ty(value);
        let dims: Vec<u32> = order.iter().map(|&axis| ty.shape.dim(axis)).collect();
        self.b.op(TileOp::Permute(order.iter().map(|&axis| axis as u8).collect()), &[value], Type::tile(ty.elem, &dims))
    }

    /// Lays a one-dimensional tile along an axis, with size 1 on the others.
    fn along(&mut self, line: Value, axis: usize, rank: usize) -> Value {
        let mut dims = vec![1; rank];
        dims[axis] = self.b.ty(line).lanes();
        self.reshape(line, &dims)
    }

    fn spread(&mut self, line: Value, axis: usize, shape: Shape) -> Value {
        let laid = self.along(line, axis, shape.rank());
        self.broadcast(laid, shape)
    }

    fn iota(&mut self, size: u32) -> Value {
        self.b.op(TileOp::Iota, &[], Type::tile(Elem::I32, &[size]))
    }

    /// A number that differs for each program.
    fn program(&mut self) -> Value {
        let mut number = self.b.int(Elem::I32, 0);
        for axis in (0..3).rev().filter(|&axis| axis == 0 || self.grid[usize::from(axis)] > 1) {
            let size = self.b.op(TileOp::NumPrograms(axis), &[], Elem::I32);
            let (outer, id) =
                (self.b.binary(Binary::Mul, number, size), self.b.op(TileOp::ProgramId(axis), &[], Elem::I32));
            number = self.b.binary(Binary::Add, outer, id);
        }
        number
    }
}
