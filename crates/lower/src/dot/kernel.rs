//! The microkernel: a block of sums stays in registers while it takes one outer product for each word of depth.

use oarlock_ir::{Binary, Compare, Control, Elem, LoopOp, Native, Pointwise, Type, Value};

use super::ahead::{Lines, Pace, Span};
use super::pack::Panel;
use crate::bits::{self, Bits};
use crate::cost::LINE_BYTES;
use crate::emit::{Emitter, Partition, Point};
use crate::expr::{Access, Expr};
use crate::nest::{self, Step};
use crate::schedule::{Arithmetic, Axes, Blocking};

/// `sums[y][x] = initial[y][x] + Σ scalars[y][k] * vectors[k][x]`, for each batch.
pub struct Product<'a> {
    pub arithmetic: Arithmetic,
    pub scalars: Panel,
    pub vectors: Panel,
    /// In words, and a multiple of `depth_step`, which an iteration of the inner loop takes.
    pub depth: Value,
    pub depth_step: u32,
    pub most_depth: u32,
    /// The bits of the batch, of `y` and of `x`.
    pub axes: [Bits; 3],
    /// How much of `y` and of `x` is needed.
    pub extents: [Value; 2],
    /// Masks outside which nothing is needed.
    pub diagonal: &'a [Expr],
    pub initial: Expr,
    pub folds_initial: bool,
    pub sums: Access,
    /// What to fetch meanwhile, each on a condition.
    pub ahead: Vec<(Lines, Value)>,
    pub cached: Vec<Span>,
}

#[derive(Clone, Copy)]
struct Block<'a> {
    blocking: Blocking,
    initial: Expr,
    corner: [Value; 3],
    /// To be taken off each row's vectors, if the scalars are biased.
    excess: &'a [Value],
}

impl Product<'_> {
    pub fn emit(&self, em: &mut Emitter, blocking: Blocking) {
        let initial = if self.folds_initial {
            self.initial
        } else {
            nest::store(em, self.sums, self.initial);
            em.exprs.read(self.sums)
        };
        let (zero, fewest) = (em.count(0), i64::from(blocking.fewest_rows));
        let [tall_end, height] = split(em, blocking, self.extents[0]);
        let [batch_count, most_rows, most_columns] = self.axes.map(bits::size);
        let tall_blocks = batch_count * (most_rows / blocking.rows) * (most_columns / blocking.columns());
        let iterations_per_block = self.most_depth / self.depth_step;
        let paces =
            self.ahead.iter().map(|(lines, wanted)| lines.pace(em, tall_blocks * iterations_per_block, *wanted));
        let paces: Vec<Pace> = paces.collect();
        let fetch = |em: &mut Emitter, iteration: Value| {
            paces.iter().for_each(|pace| pace.fetch(em, iteration));
            self.cached.iter().for_each(|cached| cached.fetch(em, iteration, tall_blocks * iterations_per_block));
        };
        // One panel of columns, from the top down. Counts the iterations of the inner loop, which set the pace.
        let panel = |em: &mut Emitter, blocking: Blocking, batch: Value, x: Value, iteration: &[Value]| {
            let excess = self.excess(em, blocking, batch, x);
            let (tall, short) = ([zero, tall_end, em.count(blocking.rows)], [tall_end, height, em.count(fewest)]);
            let iteration = em.repeat(tall, iteration, |em, y, iteration| {
                let is_needed = self.is_needed(em, y, blocking.rows, x);
                let block = Block { blocking, initial, corner: [batch, y, x], excess: &excess };
                em.when(is_needed, |em| self.block(em, block, &fetch, iteration[0]));
                vec![em.b.binary_int(Binary::Add, iteration[0], iterations_per_block.into())]
            });
            em.repeat(short, &[], |em, y, _| {
                let blocking = Blocking { rows: blocking.fewest_rows, ..blocking };
                self.block(em, Block { blocking, initial, corner: [batch, y, x], excess: &excess }, &|_, _| {}, zero);
                vec![]
            });
            iteration
        };

        let narrow = blocking.narrow();
        let width = em.b.binary_int(Binary::Add, self.extents[1], i64::from(narrow.columns()) - 1);
        let wide_end = em.b.binary_int(Binary::And, width, -i64::from(blocking.columns()));
        let has_rest = match narrow.vectors < blocking.vectors {
            true => em.b.compare(Compare::SLt, wide_end, self.extents[1]),
            false => em.b.int(Elem::I1, 0),
        };
        let (batches, columns) = (em.up_to(batch_count, 1), [zero, wide_end, em.count(blocking.columns())]);
        em.repeat(batches, &[zero], |em, batch, iteration| {
            let iteration = em.repeat(columns, iteration, |em, x, iteration| panel(em, blocking, batch, x, iteration));
            em.branch(
                has_rest,
                |em, rest| if rest { panel(em, narrow, batch, wide_end, &iteration) } else { iteration.clone() },
            )
        });
    }

    /// Whether any of `rows` rows from `y` is needed from `x` on.
    fn is_needed(&self, em: &mut Emitter, y: Value, rows: u32, x: Value) -> Value {
        let reaches = |&mask: &Expr| {
            let (end, one, none) = (em.b.binary_int(Binary::Add, y, rows.into()), em.count(1), em.count(0));
            let extent = em.repeat([y, end, one], &[none], |em, y, longest| {
                let mask = em.pin(mask, &Point::default().with(self.axes[1], y));
                let extent = em.extent(mask, self.axes[2]);
                vec![em.b.binary(Binary::UMax, longest[0], extent)]
            });
            em.b.compare(Compare::ULt, x, extent[0])
        };
        let each: Vec<Value> = self.diagonal.iter().map(reaches).collect();
        em.all(each)
    }

    /// What the bias of the scalars adds to each sum of the columns from `x` on.
    fn excess(&self, em: &mut Emitter, blocking: Blocking, batch: Value, x: Value) -> Vec<Value> {
        if !self.arithmetic.is_biased() {
            return vec![];
        }
        let ty = Type::vector(Elem::I32, blocking.lanes);
        let (columns, bias) = (self.vectors.address(em, Elem::I32, batch, x), em.b.constant(ty, 0x8080_8080));
        let (bounds, none) = ([em.count(0), self.depth, em.count(1)], em.b.int(ty, 0));
        em.repeat(bounds, &vec![none; blocking.vectors as usize], |em, k, sums| {
            let row = em.b.add_ptr(columns, k, 4 * self.vectors.layout.depth);
            let add = |(&sum, vector): (&Value, u32)| {
                let pointer = em.b.add_bytes(row, (4 * vector * blocking.lanes).into());
                let right = em.b.load(pointer, ty);
                self.multiply_add(em, sum, bias, right)
            };
            sums.iter().zip(0..).map(add).collect()
        })
    }

    fn block(&self, em: &mut Emitter, block: Block, fetch: &dyn Fn(&mut Emitter, Value), first_iteration: Value) {
        let Block { blocking, initial, corner: [batch, y, x], excess } = block;
        let Blocking { lanes, vectors, rows, .. } = blocking;
        let (word, axes) = (self.arithmetic.word(), Axes::along(self.axes[2], lanes));
        let mut sums = vec![];
        let mut targets = vec![];
        let row_bytes = i64::from(bits::size(self.axes[2]) * self.sums.elem.bytes());
        for row in 0..rows {
            let y = em.b.binary_int(Binary::Add, y, row.into());
            let point = Point::default().with(self.axes[0], batch).with(self.axes[1], y).with(self.axes[2], x);
            let target = em.value_at(self.sums.pointer, &point);
            // The next block cannot start without its sums.
            for offset in (0..blocking.columns() * self.sums.elem.bytes()).step_by(LINE_BYTES as usize) {
                let below = em.b.add_bytes(target, i64::from(rows) * row_bytes + i64::from(offset));
                em.b.effect(LoopOp::Prefetch { level: 1, write: false }, &[below]);
            }
            let mut partition = Partition::new(em, &axes, point, None);
            partition.analyse(em, [initial]);
            for offset in (0..vectors).map(|vector| vector * lanes) {
                targets.push(em.b.add_bytes(target, (offset * self.sums.elem.bytes()).into()));
                sums.push(Step::new(&partition, em.count(offset)).value(em, initial));
            }
        }

        let (scalars, columns) = (self.scalars.address(em, word, batch, y), self.vectors.address(em, word, batch, x));
        let unroll = self.depth_step;
        let bounds = [em.count(0), self.depth, em.count(unroll)];
        let mut sums = em.repeat(bounds, &sums, |em, first, sums| {
            let iteration = em.b.binary_int(Binary::UDiv, first, unroll.into());
            let iteration = em.b.binary(Binary::Add, first_iteration, iteration);
            fetch(em, iteration);
            let scalars = em.b.add_ptr(scalars, first, self.scalars.layout.depth * word.bytes());
            let columns = em.b.add_ptr(columns, first, self.vectors.layout.depth * word.bytes());
            let load = |em: &mut Emitter, base: Value, words: u32, ty: Type| {
                let pointer = em.b.add_bytes(base, i64::from(words) * i64::from(word.bytes()));
                em.b.load(pointer, ty)
            };
            let mut sums = sums.to_vec();
            for k in 0..unroll {
                let vector = |vector: u32| {
                    load(em, columns, k * self.vectors.layout.depth + vector * lanes, Type::vector(word, lanes))
                };
                let right: Vec<Value> = (0..vectors).map(vector).collect();
                for (row, sums) in (0..rows).zip(sums.chunks_mut(vectors as usize)) {
                    let left =
                        load(em, scalars, k * self.scalars.layout.depth + row * self.scalars.layout.free, word.into());
                    let left = em.b.splat(left, lanes);
                    sums.iter_mut()
                        .zip(&right)
                        .for_each(|(sum, &right)| *sum = self.multiply_add(em, *sum, left, right));
                }
            }
            sums
        });
        sums.iter_mut()
            .zip(excess.iter().cycle())
            .for_each(|(sum, &excess)| *sum = em.b.binary(Binary::Sub, *sum, excess));
        targets.into_iter().zip(sums).for_each(|(target, sum)| em.b.store(target, sum));
    }

    fn multiply_add(&self, em: &mut Emitter, sum: Value, a: Value, b: Value) -> Value {
        match self.arithmetic {
            Arithmetic::Packed(native @ Native::DotQuadsI8, _) => {
                em.b.op(LoopOp::Native(native), &[sum, a, b], em.b.ty(sum))
            }
            // Only the last operand can be broadcast from memory.
            Arithmetic::Packed(native, _) => em.b.op(LoopOp::Native(native), &[sum, b, a], em.b.ty(sum)),
            Arithmetic::Plain(elem) if elem.is_float() => em.b.op(Pointwise::MulAdd, &[a, b, sum], em.b.ty(sum)),
            Arithmetic::Plain(_) => {
                let product = em.b.binary(Binary::Mul, a, b);
                em.b.binary(Binary::Add, sum, product)
            }
        }
    }
}

/// Where the tall blocks end, and a row that the short ones after them must reach. They stop before the next
/// multiple of `fewest_rows`.
fn split(em: &mut Emitter, blocking: Blocking, needed: Value) -> [Value; 2] {
    let (rows, fewest) = (i64::from(blocking.rows), i64::from(blocking.fewest_rows));
    let (b, unit) = (&mut em.b, fewest.min(1 << rows.trailing_zeros()));
    let height = b.binary_int(Binary::Add, needed, unit - 1);
    let height = b.binary_int(Binary::And, height, -unit);
    if rows == fewest {
        return [height; 2];
    }
    // What short blocks cannot fill, they can together with one tall block: 8 rows are 4 + 4, not 6 + 2.
    let left_over = b.binary_int(Binary::URem, height, rows);
    let (ragged, more) = (b.binary_int(Binary::And, left_over, fewest - 1), b.binary_int(Binary::Add, left_over, rows));
    let fits = b.compare_int(Compare::Eq, ragged, 0);
    let left_over = b.select(fits, left_over, more);
    let tall_end = b.binary(Binary::Sub, height, left_over);
    [b.binary_int(Binary::SMax, tall_end, 0), height]
}
