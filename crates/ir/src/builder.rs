//! Builds a [`Function`], folding constants and sharing pure instructions as it goes.

use rustc_hash::FxHashMap;

use crate::{
    Binary, Cast, Compare, Elem, Folded, Function, Inst, Loc, Location, LoopOp, Op, Pointwise, Region, Type, Unary,
    Value,
};

type Key = (Op, Vec<Value>, Type);

#[derive(Default)]
struct Scope {
    region: Region,
    shared: Vec<Key>,
}

pub struct Builder {
    function: Function,
    scopes: Vec<Scope>,
    shared: FxHashMap<Key, Value>,
    constants: Vec<Option<u64>>,
    /// Given to each new instruction.
    pub loc: Loc,
}

impl Builder {
    /// `locations` starts with the function's own.
    pub fn new(name: &str, locations: Vec<Location>) -> Builder {
        let function =
            Function { name: name.into(), param_names: vec![], body: Region::default(), types: vec![], locations };
        Builder { function, scopes: vec![Scope::default()], shared: <_>::default(), constants: vec![], loc: Loc(0) }
    }

    pub fn param(&mut self, name: &str, elem: Elem) -> Value {
        let value = self.new_value(elem.into());
        self.function.param_names.push(name.into());
        self.scopes[0].region.args.push(value);
        value
    }

    pub fn params(&self) -> &[Value] {
        &self.scopes[0].region.args
    }

    pub fn add_location(&mut self, location: Location) -> Loc {
        self.function.locations.push(location);
        Loc(self.function.locations.len() as u32 - 1)
    }

    pub fn location(&self) -> &Location {
        self.function.location(self.loc)
    }

    pub fn finish(mut self) -> Function {
        self.function.body = self.close(vec![]);
        assert!(self.scopes.is_empty(), "a region was left open");
        self.function
    }

    pub fn ty(&self, value: Value) -> Type {
        self.function.ty(value)
    }

    pub fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.ty(value)).collect()
    }

    /// The bits of every lane, if they are known and all alike.
    pub fn bits_of(&self, value: Value) -> Option<u64> {
        self.constants[value.index()]
    }

    /// The same, read as a signed integer.
    pub fn int_of(&self, value: Value) -> Option<i64> {
        self.bits_of(value).map(|bits| self.ty(value).elem.signed(bits))
    }

    fn new_value(&mut self, ty: Type) -> Value {
        self.function.types.push(ty);
        self.constants.push(None);
        Value(self.function.types.len() as u32 - 1)
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the function's body is open")
    }

    /// Starts a region and returns its arguments. Instructions go there until it is closed.
    pub fn open(&mut self, arg_types: &[Type]) -> Vec<Value> {
        let args: Vec<Value> = arg_types.iter().map(|&ty| self.new_value(ty)).collect();
        self.scopes.push(Scope { region: Region { args: args.clone(), ..Region::default() }, shared: vec![] });
        args
    }

    pub fn close(&mut self, yields: Vec<Value>) -> Region {
        let scope = self.scopes.pop().expect("a region is open");
        for key in &scope.shared {
            self.shared.remove(key);
        }
        Region { yields, ..scope.region }
    }

    /// Moves the instructions of a closed region to the current place.
    pub fn append(&mut self, region: Region) {
        self.scope().region.insts.extend(region.insts);
    }

    /// Appends an instruction as it is.
    pub fn push(&mut self, op: Op, operands: &[Value], result_types: &[Type], regions: Vec<Region>) -> Vec<Value> {
        let results: Vec<Value> = result_types.iter().map(|&ty| self.new_value(ty)).collect();
        let inst = Inst { op, operands: operands.to_vec(), results: results.clone(), regions, loc: self.loc };
        self.scope().region.insts.push(inst);
        results
    }

    /// An instruction with no result.
    pub fn effect(&mut self, op: impl Into<Op>, operands: &[Value]) {
        self.push(op.into(), operands, &[], vec![]);
    }

    /// An instruction with one result, or an existing value that equals it.
    pub fn op(&mut self, op: impl Into<Op>, operands: &[Value], ty: impl Into<Type>) -> Value {
        let (op, ty) = (op.into(), ty.into());
        if !op.is_pure() {
            return self.push(op, operands, &[ty], vec![])[0];
        }
        if let Some(value) = self.fold(&op, operands, ty) {
            return value;
        }
        let key = (op, operands.to_vec(), ty);
        if let Some(&value) = self.shared.get(&key) {
            return value;
        }
        let value = self.push(key.0.clone(), operands, &[ty], vec![])[0];
        if let Op::Const(bits) = key.0 {
            self.constants[value.index()] = Some(bits);
        }
        self.scope().shared.push(key.clone());
        self.shared.insert(key, value);
        value
    }

    fn fold(&mut self, op: &Op, operands: &[Value], ty: Type) -> Option<Value> {
        use crate::TileOp::{Broadcast, Permute, Reshape};
        let constants: Vec<Option<u64>> = operands.iter().map(|&value| self.bits_of(value)).collect();
        let input = self.ty(*operands.first()?);
        let folded = match op {
            Op::Map(op) => op.fold(input.elem, ty.elem, &constants, matches!(operands, [.., a, b] if a == b))?,
            Op::Tile(Broadcast | Reshape) | Op::Loop(LoopOp::Splat | LoopOp::Reinterpret) if input == ty => {
                Folded::Operand(0)
            }
            Op::Tile(Broadcast | Reshape | Permute(_)) | Op::Loop(LoopOp::Splat | LoopOp::Any) => {
                Folded::Const(constants[0]?)
            }
            Op::Loop(LoopOp::Shuffle(lanes)) if input == ty && lanes.iter().copied().eq(0..ty.lanes()) => {
                Folded::Operand(0)
            }
            Op::Loop(LoopOp::Shuffle(_)) if constants[0] == constants[1] => Folded::Const(constants[0]?),
            _ => return None,
        };
        Some(match folded {
            Folded::Const(bits) => self.constant(ty, bits),
            Folded::Operand(index) => operands[index],
        })
    }

    pub fn constant(&mut self, ty: impl Into<Type>, bits: u64) -> Value {
        let ty = ty.into();
        self.op(Op::Const(bits & ty.elem.ones()), &[], ty)
    }

    pub fn int(&mut self, ty: impl Into<Type>, value: i64) -> Value {
        self.constant(ty, value as u64)
    }

    /// A constant of any float type; narrow ones are rounded from `f32`.
    pub fn float(&mut self, ty: impl Into<Type>, value: f64) -> Value {
        let ty = ty.into();
        if ty.elem == Elem::F64 {
            return self.constant(ty, value.to_bits());
        }
        let single = self.constant(ty.with_elem(Elem::F32), (value as f32).to_bits().into());
        self.cast(Cast::Float, single, ty.elem)
    }

    pub fn unary(&mut self, op: Unary, a: Value) -> Value {
        self.op(Pointwise::Unary(op), &[a], self.ty(a))
    }

    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        self.op(Pointwise::Binary(op), &[a, b], self.ty(a))
    }

    /// `a op b` for an integer constant `b`.
    pub fn binary_int(&mut self, op: Binary, a: Value, b: i64) -> Value {
        let b = self.int(self.ty(a), b);
        self.binary(op, a, b)
    }

    pub fn compare(&mut self, op: Compare, a: Value, b: Value) -> Value {
        self.op(Pointwise::Compare(op), &[a, b], self.ty(a).with_elem(Elem::I1))
    }

    pub fn compare_int(&mut self, op: Compare, a: Value, b: i64) -> Value {
        let b = self.int(self.ty(a), b);
        self.compare(op, a, b)
    }

    pub fn not(&mut self, a: Value) -> Value {
        self.binary_int(Binary::Xor, a, -1)
    }

    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Value {
        self.op(Pointwise::Select, &[condition, a, b], self.ty(a))
    }

    pub fn cast(&mut self, op: Cast, a: Value, to: Elem) -> Value {
        self.op(Pointwise::Cast(op), &[a], self.ty(a).with_elem(to))
    }

    /// Truncates an integer, or widens it by `extend`.
    pub fn resize(&mut self, extend: Cast, a: Value, to: Elem) -> Value {
        self.cast(if to.bits() < self.ty(a).elem.bits() { Cast::Trunc } else { extend }, a, to)
    }

    pub fn add_ptr(&mut self, pointer: Value, offset: Value, scale: u32) -> Value {
        self.op(Pointwise::AddPtr(scale), &[pointer, offset], self.ty(pointer))
    }

    pub fn add_bytes(&mut self, pointer: Value, bytes: i64) -> Value {
        let offset = self.int(self.ty(pointer).with_elem(Elem::I64), bytes);
        self.add_ptr(pointer, offset, 1)
    }

    pub fn splat(&mut self, a: Value, lanes: u32) -> Value {
        self.op(LoopOp::Splat, &[a], Type::vector(self.ty(a).elem, lanes))
    }

    pub fn shuffle(&mut self, a: Value, b: Value, lanes: impl IntoIterator<Item = u32>) -> Value {
        let lanes: Vec<u32> = lanes.into_iter().collect();
        let ty = Type::vector(self.ty(a).elem, lanes.len() as u32);
        self.op(LoopOp::Shuffle(lanes), &[a, b], ty)
    }

    /// A loop IR constant with one lane for each value.
    pub fn lanes(&mut self, elem: Elem, values: impl IntoIterator<Item = i64>) -> Value {
        let bits: Vec<u64> = values.into_iter().map(|value| value as u64 & elem.ones()).collect();
        let ty = Type::vector(elem, bits.len() as u32);
        if bits.iter().all(|&lane| lane == bits[0]) {
            self.constant(ty, bits[0])
        } else {
            self.op(LoopOp::Lanes(bits), &[], ty)
        }
    }

    pub fn load(&mut self, pointer: Value, ty: impl Into<Type>) -> Value {
        self.op(LoopOp::Load { volatile: false }, &[pointer], ty)
    }

    pub fn store(&mut self, pointer: Value, value: Value) {
        self.effect(LoopOp::Store, &[pointer, value]);
    }
}

impl AsMut<Builder> for Builder {
    fn as_mut(&mut self) -> &mut Builder {
        self
    }
}
