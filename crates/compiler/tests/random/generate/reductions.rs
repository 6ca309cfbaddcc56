//! Reductions and scans, with combiners of one result or two.

use oarlock_ir::{Binary, Binary::*, Builder, Compare, Control, Elem, Region, Shape, TileOp, Type, Value};

use super::addresses::Lanes;
use super::{Generator, Want};
use crate::case::SMALL;

impl Generator {
    pub(super) fn reduction(&mut self, ty: Type) -> Value {
        let wider =
            |shape: &Shape| (0..shape.rank()).find(|&axis| shape.without(axis) == ty.shape).map(|axis| (*shape, axis));
        let known: Vec<(Shape, usize)> = self.shapes.iter().filter_map(wider).collect();
        let (shape, axis) = self.rng.recent(&known).filter(|_| self.rng.percent(80)).unwrap_or_else(|| {
            let (mut dims, axis) = (ty.shape.dims(), self.rng.below(ty.shape.rank() + 1));
            dims.insert(axis, self.extra_dim(ty.shape));
            (Shape::new(&dims), axis)
        });
        self.fold(TileOp::Reduce { axis: axis as u8 }, Type { shape, ..ty }, axis, ty.shape)
    }

    pub(super) fn scan(&mut self, ty: Type) -> Value {
        let axis = self.rng.below(ty.shape.rank());
        let reverse = self.rng.percent(30);
        self.fold(TileOp::Scan { axis: axis as u8, reverse }, ty, axis, ty.shape)
    }

    /// A tile joined with its own reduction, as norms and softmax do.
    pub(super) fn centred(&mut self, ty: Type) -> Value {
        let axis = self.rng.below(ty.shape.rank()).max(self.rng.below(ty.shape.rank()));
        let (op, tile) = self.foldable(ty, axis);
        let reduce = TileOp::Reduce { axis: axis as u8 };
        let reduced = self.apply(reduce, &[tile], ty.shape.without(axis), |b, x, y| vec![b.binary(op, x[0], y[0])])[0];
        let mut dims = ty.shape.dims();
        dims[axis] = 1;
        let laid = self.reshape(reduced, &dims);
        let spread = self.broadcast(laid, ty.shape);
        self.arithmetic(tile, spread)
    }

    /// An associative and commutative op, and a tile on which it is exact.
    fn foldable(&mut self, ty: Type, axis: usize) -> (Binary, Value) {
        let exact = ty.elem != Elem::BF16 || i64::from(ty.shape.dim(axis)) * SMALL <= 256;
        let exact = exact && (ty.elem != Elem::F16 || i64::from(ty.shape.dim(axis)) * SMALL <= 2048);
        let op = match ty.elem {
            Elem::I1 => self.rng.pick(&[And, Or, Xor]),
            elem if elem.is_int() => self.rng.pick(&[Add, Add, Add, Mul, And, Or, Xor, SMin, SMax, UMin, UMax]),
            _ if exact && self.rng.percent(55) => FAdd,
            _ => self.rng.pick(&[FMaxNum, FMaxNum, FMinNum, FMaximum, FMinimum]),
        };
        let mut tile = self.value(Want { ty, small: op == FAdd });
        if op == FAdd && ty.elem.bits() >= 32 && self.rng.percent(30) {
            let other = if self.rng.percent(50) { tile } else { self.value(Want { ty, small: true }) };
            tile = self.b.binary(self.rng.pick(&[FMul, FSub]), tile, other);
        }
        // Even factors would soon leave only zeros.
        (op, if op == Mul { self.b.binary_int(Or, tile, 1) } else { tile })
    }

    pub(super) fn apply(
        &mut self,
        op: TileOp,
        tiles: &[Value],
        shape: Shape,
        combine: impl FnOnce(&mut Builder, &[Value], &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let types: Vec<Type> = tiles.iter().map(|&tile| Type { shape, ..self.b.ty(tile) }).collect();
        let scalars: Vec<Type> = types.iter().map(|ty| ty.elem.into()).collect();
        let args = self.b.open(&scalars.repeat(2));
        let yields = combine(&mut self.b, &args[..tiles.len()], &args[tiles.len()..]);
        let region: Region = self.b.close(yields);
        let results = self.b.push(op.into(), tiles, &types, vec![region]);
        self.pool.extend(results.iter().zip(types).map(|(&result, ty)| (result, Want { ty, small: false })));
        results
    }

    fn fold(&mut self, op: TileOp, ty: Type, axis: usize, shape: Shape) -> Value {
        let (ordered, int) = (matches!(op, TileOp::Scan { .. }), Want::any(Elem::I32, ty.shape));
        let results = match self.rng.below(12) {
            0 | 1 if ty.elem != Elem::I1 => self.arg_extreme(op, ty, axis, shape),
            2 => {
                let ((first, a), (second, b)) = (self.foldable(ty, axis), self.foldable(int.ty, axis));
                self.apply(op, &[a, b], shape, |b, x, y| {
                    vec![b.binary(first, x[0], y[0]), b.binary(second, y[1], x[1])]
                })
            }
            3 => {
                // It has no neutral element that a compiler could know, and it reads a value from outside.
                let (tile, toll) = (self.value(int), self.scalar(Elem::I32, 3));
                self.apply(op, &[tile], shape, |b, x, y| {
                    let sum = b.binary(Add, x[0], y[0]);
                    vec![b.binary(Add, sum, toll)]
                })
            }
            4 if self.odd() => {
                let tile = self.value(int);
                self.apply(op, &[tile], shape, |b, x, y| {
                    let less = b.compare(Compare::SLt, x[0], y[0]);
                    b.branch(less, |_, taken| if taken { y.to_vec() } else { x.to_vec() })
                })
            }
            8 if self.odd() => {
                // A loop makes the combiner take one element at a time.
                let tile = self.value(int);
                self.apply(op, &[tile], shape, |b, x, y| {
                    let bounds = [0, 1, 1].map(|bound| b.int(Elem::I32, bound));
                    b.repeat(bounds, x, |b, _, sum| vec![b.binary(Add, sum[0], y[0])])
                })
            }
            5 | 6 if ordered => {
                // Composes the maps `h -> h * factor + term`.
                let (factors, terms) = (self.value(int), self.value(int));
                let factors = self.b.binary_int(Or, factors, 1);
                self.apply(op, &[factors, terms], shape, |b, x, y| {
                    let carried = b.binary(Mul, x[1], y[0]);
                    vec![b.binary(Mul, x[0], y[0]), b.binary(Add, carried, y[1])]
                })
            }
            7 if ordered => {
                // Holds the latest flagged value.
                let tiles = [self.value(int.of(Elem::I1)), self.value(Want { ty, small: false })];
                self.apply(op, &tiles, shape, |b, x, y| vec![b.binary(Or, x[0], y[0]), b.select(y[0], y[1], x[1])])
            }
            _ => {
                let (combiner, tile) = self.foldable(ty, axis);
                self.apply(op, &[tile], shape, |b, x, y| vec![b.binary(combiner, x[0], y[0])])
            }
        };
        let result = self.rng.recent(&results).expect("a result");
        self.convert(result, Want::any(ty.elem, shape))
    }

    /// Argmax or argmin, where the lower index wins a tie.
    fn arg_extreme(&mut self, op: TileOp, ty: Type, axis: usize, shape: Shape) -> Vec<Value> {
        let small = ty.elem.is_float() || self.rng.percent(50);
        let (mut values, line) = (self.value(Want { ty, small }), self.iota(ty.shape.dim(axis)));
        if ty.elem.is_float() && self.rng.percent(50) {
            let base = self.new_pointer(ty.elem, true);
            let place = self.place(base, ty.elem, ty.shape, Lanes::Free);
            let padding = self.b.float(ty, self.rng.pick(&[f64::NEG_INFINITY, f64::INFINITY]));
            values = self.b.op(TileOp::Load { volatile: false }, &[place.pointers, place.mask, padding], ty);
        }
        let indices = if self.odd() {
            self.value(Want::any(Elem::I32, ty.shape))
        } else {
            let line = if self.odd() { self.mangle(line) } else { line };
            self.spread(line, axis, ty.shape)
        };
        let (equal, less) = if ty.elem.is_float() { (Compare::FEq, Compare::FLt) } else { (Compare::Eq, Compare::SLt) };
        let largest = self.rng.percent(60);
        self.apply(op, &[values, indices], shape, |b, x, y| {
            let (tie, earlier) = (b.compare(equal, x[0], y[0]), b.compare(Compare::SLt, x[1], y[1]));
            let wins_tie = b.binary(And, tie, earlier);
            let better = if largest { b.compare(less, y[0], x[0]) } else { b.compare(less, x[0], y[0]) };
            let wins = b.binary(Or, better, wins_tie);
            vec![b.select(wins, x[0], y[0]), b.select(wins, x[1], y[1])]
        })
    }
}
