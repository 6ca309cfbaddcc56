//! What the lowering makes of typical kernels. That the code is right is for the compiler's property tests.

use oarlock_abi::Level;
use oarlock_ir::{Elem, Function, LoopOp, MathFn, Op, Pointwise, verify_loop, verify_tile};
use oarlock_lower::{Lowered, Options, canonicalise, lower};

fn parse(text: &str, block: u32) -> Function {
    let kernel = text.replace("[N]", &format!("[{block}]")).parse().unwrap();
    verify_tile(&kernel).unwrap();
    kernel
}

fn lowered(text: &str, block: u32, level: Level, assume_disjoint: bool) -> Lowered {
    let kernel = canonicalise(&parse(text, block), |_, kernel| verify_tile(kernel)).unwrap();
    let lowered = lower(&kernel, Options { level, assume_disjoint, report_guards: false, disabled: None }).unwrap();
    verify_loop(&lowered.function).unwrap();
    lowered
}

fn count(function: &Function, test: impl Fn(&Op) -> bool) -> usize {
    let mut count = 0;
    function.body.walk(&mut |inst| count += usize::from(test(&inst.op)));
    count
}

fn is_gather(op: &Op) -> bool {
    matches!(op, Op::Loop(LoopOp::Gather | LoopOp::Scatter))
}

const SOFTMAX: &str = "fn softmax(x: ptr, out: ptr, width: i32) {
    i: i32[N] = iota
    widths: i32[N] = broadcast width
    inside: i1[N] = slt i, widths
    xs: ptr[N] = broadcast x
    from = add_ptr[4] xs, i
    lowest: f32[N] = const -inf
    v = load from, inside, lowest
    peak: f32 = reduce[0] v (a: f32, b: f32) {
        c = fmax_num a, b
        yield c
    }
    peaks: f32[N] = broadcast peak
    shifted = fsub v, peaks
    e = math.exp shifted
    sum: f32 = reduce[0] e (d: f32, f: f32) {
        g = fadd d, f
        yield g
    }
    sums: f32[N] = broadcast sum
    y = fdiv e, sums
    outs: ptr[N] = broadcast out
    to = add_ptr[4] outs, i
    store to, y, inside
}";

#[test]
fn code_does_not_grow_with_the_block() {
    for level in Level::ALL {
        let sizes =
            [1 << 8, 1 << 14, 1 << 20].map(|block| count(&lowered(SOFTMAX, block, level, true).function, |_| true));
        assert!(sizes.iter().all(|&size| size <= sizes[0]), "{level}: {sizes:?}");
    }
}

#[test]
fn softmax_has_one_buffer_and_takes_exp_in_one_nest() {
    let Lowered { function, info, notes, .. } = lowered(SOFTMAX, 16384, Level::Avx2, true);
    assert_eq!(info.scratch_bytes / (4 * 16384), 1);
    assert_eq!((count(&function, is_gather), notes), (0, vec![]));
    let Op::For = function.body.insts.last().unwrap().op else { panic!("the loop over programs comes last") };
    let nests = function.body.insts.last().unwrap().regions[0].insts.iter().filter(|inst| inst.op == Op::While);
    let takes_exp = |inst: &oarlock_ir::Inst| {
        inst.op == Op::Map(Pointwise::Math(MathFn::Exp)) && !function.ty(inst.results[0]).is_scalar()
    };
    assert_eq!(nests.map(|nest| nest.any(&takes_exp)).collect::<Vec<_>>(), [false, true, false]);
}

const COPY: &str = "fn copy(x: ptr, out: ptr, n: i32) {
    i: i32[N] = iota
    ns: i32[N] = broadcast n
    two: i32[N] = const 2
    at = INDEX
    all: i1[N] = const 1
    zero: f32[N] = const 0.0
    xs: ptr[N] = broadcast x
    from = add_ptr[4] xs, at
    v = load from, all, zero
    outs: ptr[N] = broadcast out
    to = add_ptr[4] outs, i
    store to, v, all
}";

#[test]
fn regular_indices_need_no_gather() {
    for index in ["srem i, ns", "sdiv i, ns", "smin i, ns", "sub ns, i", "mul i, two", "sdiv i, two", "xor i, two"] {
        for level in Level::ALL {
            let copy = lowered(&COPY.replace("INDEX", index), 1024, level, true);
            // The part of a row that is clamped steps by 0, which a guard finds.
            let guards = vec![true; usize::from(index.starts_with("smin"))];
            assert_eq!(Vec::from_iter(copy.notes.iter().map(|note| note.is_guard)), guards, "{index} on {level}");
        }
    }
    let squares = lowered(&COPY.replace("INDEX", "mul i, i"), 1024, Level::Avx2, true);
    assert!(count(&squares.function, is_gather) > 0 && squares.notes[0].problem.starts_with("gather"));
}

#[test]
fn a_load_is_buffered_only_if_the_store_may_alias_it() {
    let buffers = |disjoint| {
        lowered(&COPY.replace("INDEX", "add i, ns"), 16384, Level::Avx2, disjoint).info.scratch_bytes / (4 * 16384)
    };
    assert_eq!([true, false].map(buffers), [0, 1]);
}

#[test]
fn scratch_has_a_limit() {
    let loads: String = (0..9).map(|n| format!("v{n} = load[volatile] p, all, zero\n")).collect();
    let stores: String = (0..9).map(|n| format!("store p, v{n}, all\n")).collect();
    let text = format!(
        "fn hoard(x: ptr) {{
            i: i32[N] = iota
            all: i1[N] = const 1
            zero: f64[N] = const 0.0
            xs: ptr[N] = broadcast x
            p = add_ptr[8] xs, i
            {loads}{stores}}}"
    );
    let options = Options { level: Level::Avx2, assume_disjoint: true, report_guards: false, disabled: None };
    let message = lower(&parse(&text, 1 << 24), options).err().expect("too much scratch").message;
    assert!(message.contains("1152 MiB of scratch per thread, and the limit is 1024 MiB"), "{message}");
}

const LOOK_UP: &str = "fn look_up(table: ptr, ids: ptr, out: ptr) {
    program: i32 = program_id[0]
    on: i1 = const 1
    none: i32 = const 0
    place = add_ptr[4] ids, program
    id = load place, on, none
    start = add_ptr[4096] table, id
    i: i32[N] = iota
    all: i1[N] = const 1
    zero: f32[N] = const 0.0
    starts: ptr[N] = broadcast start
    from = add_ptr[4] starts, i
    v = load from, all, zero
    outs: ptr[N] = broadcast out
    to = add_ptr[4] outs, i
    store to, v, all
}";

#[test]
fn a_later_index_is_read_only_if_no_store_can_change_it() {
    let reads_of_indices = |disjoint| {
        let (function, mut reads) = (lowered(LOOK_UP, 1024, Level::Avx2, disjoint).function, 0);
        let programs = function.body.insts.last().unwrap();
        programs.regions[0].walk(&mut |inst| {
            let is_load = matches!(inst.op, Op::Loop(LoopOp::Load { .. }));
            reads += usize::from(is_load && function.ty(inst.results[0]) == Elem::I32.into());
        });
        reads
    };
    // With the later index come the three program ids of the cursor.
    assert_eq!([true, false].map(reads_of_indices), [5, 1]);
}

const FLAT_LOOK_UP: &str = "fn flat(ids: ptr, table: ptr, out: ptr, width: i32) {
    program = program_id[0]
    size: i32 = const 1024
    first = mul program, size
    firsts: i32[N] = broadcast first
    lane: i32[N] = iota
    i = add firsts, lane
    widths: i32[N] = broadcast width
    row = sdiv i, widths
    column = srem i, widths
    all: i1[N] = const 1
    zero: i32[N] = const 0
    id_starts: ptr[N] = broadcast ids
    id_at = add_ptr[4] id_starts, row
    id = load id_at, all, zero
    start = mul id, widths
    offset = add start, column
    tables: ptr[N] = broadcast table
    from = add_ptr[4] tables, offset
    v = load from, all, zero
    outs: ptr[N] = broadcast out
    to = add_ptr[4] outs, i
    store to, v, all
}";

#[test]
fn rows_that_flat_indices_look_up_are_prefetched() {
    let function = lowered(FLAT_LOOK_UP, 1024, Level::Avx2, true).function;
    assert!(count(&function, |op| matches!(op, Op::Loop(LoopOp::Prefetch { write: false, .. }))) > 0);
}

const MOMENTS: &str = "fn moments(x: ptr, out: ptr) {
    i: i32[N] = iota
    xs: ptr[N] = broadcast x
    from = add_ptr[4] xs, i
    all: i1[N] = const 1
    zeros: f32[N] = const 0
    v = load from, all, zeros
    sum: f32 = reduce[0] v (a: f32, b: f32) {
        c = fadd a, b
        yield c
    }
    yes: i1 = const 1
    store out, sum, yes
    sums: f32[N] = broadcast sum
    terms = fmul v, FACTOR
    more: f32 = reduce[0] terms (d: f32, f: f32) {
        g = fadd d, f
        yield g
    }
    store out, more, yes
}";

#[test]
fn reductions_share_a_nest_unless_one_needs_the_other() {
    let loops = |factor| {
        let lowered = lowered(&MOMENTS.replace("FACTOR", factor), 1024, Level::Avx2, true);
        count(&lowered.function, |op| *op == Op::For) - 1
    };
    assert_eq!(2 * loops("v"), loops("sums"));
}
