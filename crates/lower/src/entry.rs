//! The entry point around a kernel's body: arguments, the loop over programs, and what the runtime is told.

use std::mem::offset_of;

use oarlock_abi::{Atomics, Context, KernelInfo, Level, ParamInfo, SiteKind};
use oarlock_ir::{
    Binary, Builder, Cast, Compare, Control, Elem, Error, Function, Op, TileOp, Type, Value, remove_dead_code,
};

use crate::analysis::{Analysis, grid_order};
use crate::cost::LINE_BYTES;
use crate::emit::{Emitter, Environment};
use crate::expr::Buffer;
use crate::notes::{Decision, Note, Slowdown};
use crate::schedule::PrefetchPlan;
use crate::target::{FastPath, Target};
use crate::walk::{Launch, Walker};

/// The most scratch that a thread may need.
pub const MAX_SCRATCH_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub level: Level,
    /// See [`KernelInfo::assumes_disjoint`].
    pub assume_disjoint: bool,
    /// See [`oarlock_abi::Watch::Guards`].
    pub report_guards: bool,
    /// A fast path to do without.
    pub disabled: Option<FastPath>,
}

pub struct Lowered {
    pub function: Function,
    pub info: KernelInfo,
    pub notes: Vec<Note>,
    pub decisions: Vec<Decision>,
}

/// `kernel` is verified tile IR, best passed through [`crate::canonicalise`] first.
pub fn lower(kernel: &Function, options: Options) -> Result<Lowered, Error> {
    let analysis = Analysis::new(kernel, options.assume_disjoint);
    let first = emit(kernel, &analysis, options, PrefetchPlan::default());
    let mut em = first.prefetch_plan.improved().map_or(first, |better| emit(kernel, &analysis, options, better));

    let largest = em.scratch.largest();
    if let Some((bytes, loc)) = largest.filter(|&(bytes, _)| bytes > em.target.costs.big_buffer_bytes) {
        em.note(loc, Slowdown::BigScratch(bytes));
    }
    let (mut function, scratch_bytes) = em.scratch.place(&em.b.finish());
    if scratch_bytes > MAX_SCRATCH_BYTES {
        let (needed, limit) = (scratch_bytes >> 20, MAX_SCRATCH_BYTES >> 20);
        let message = format!(
            "the kernel's tiles need {needed} MiB of scratch per thread, and the limit is {limit} MiB; use smaller blocks"
        );
        return Err(kernel.error(largest.map(|(_, loc)| loc).unwrap_or_default(), message));
    }
    remove_dead_code(&mut function);

    let params = param_infos(kernel, &analysis);
    let used = params.iter().filter(|param| param.read || param.written).count();
    let info = KernelInfo {
        name: kernel.name.clone(),
        assumes_disjoint: options.assume_disjoint && used > 1 && !analysis.written.is_empty(),
        params,
        sites: em.sites,
        checks: None,
        counts: Default::default(),
        scratch_bytes,
        work: em.work + kernel.body.insts.len() as u64 / 4,
        has_loops: kernel.body.any(&|inst| matches!(inst.op, Op::For | Op::While)),
        waits: analysis.waits,
        atomics: match kernel.body.any(&|inst| matches!(inst.op, Op::Tile(TileOp::Atomic(..)))) {
            false => Atomics::None,
            true if em.takes_locks => Atomics::Lockable,
            true => Atomics::Hardware,
        },
    };
    let notes = em.slowdowns.iter().map(|&(loc, slowdown)| slowdown.describe(kernel.location(loc))).collect();
    Ok(Lowered { function, info, notes, decisions: em.decisions })
}

fn emit(kernel: &Function, analysis: &Analysis, options: Options, prefetch_plan: PrefetchPlan) -> Emitter {
    let mut b = Builder::new(&kernel.name, kernel.locations.clone());
    let context = b.param("context", Elem::Ptr);
    let [begin, end] = ["begin", "end"].map(|name| b.param(name, Elem::I64));
    let arena = b.param("scratch", Elem::Ptr);
    let fresh = b.param("fresh", Elem::I64);
    let arguments = load_arguments(&mut b, context, kernel);
    let grid = [0, 1, 2].map(|axis| load_field(&mut b, context, offset_of!(Context, grid) + 4 * axis, Elem::I32));
    // A program may wait for those before it, and prints should come in the order that people count in.
    let prints = kernel.body.any(&|inst| matches!(inst.op, Op::Tile(TileOp::Report(SiteKind::Print { .. }))));
    let order = if analysis.waits || prints { [0, 1, 2] } else { grid_order(kernel) };
    let sizes = order.map(|axis| grid[axis]);
    let first_ids = program_ids(&mut b, begin, sizes);

    let streaming = load_field(&mut b, context, offset_of!(Context, streaming), Elem::I32);
    let cached = b.compare_int(Compare::Eq, streaming, 0);
    let streaming = b.not(cached);
    let cache_bytes = load_field(&mut b, context, offset_of!(Context, cache_bytes), Elem::I64);
    let zeros = load_field(&mut b, context, offset_of!(Context, zeros), Elem::Ptr);
    let locks = load_field(&mut b, context, offset_of!(Context, locks), Elem::Ptr);
    let env = Environment { context, arena, streaming, cache_bytes, zeros, locks };
    let target = Target::new(options.level, options.disabled);
    let mut em = Emitter::new(b, target, env, analysis.written, prefetch_plan, options.report_guards);

    // What must be set up is known only once the programs' loop is built.
    em.b.open(&[]);
    let bounds = [begin, end, em.count(1)];
    em.repeat(bounds, &first_ids, |em, _, counters| {
        let mut ids = first_ids;
        order.iter().zip(counters).for_each(|(&axis, &counter)| ids[axis] = counter);
        let launch = Launch { ids, grid, order };
        Walker::run(em, kernel, analysis, launch, &arguments);
        let next = launch.next(&mut em.b);
        order.map(|axis| next.ids[axis]).into()
    });
    let programs = em.b.close(vec![]);
    clear_states(&mut em, fresh);
    em.b.append(programs);
    std::mem::take(&mut em.combining_caches).iter().for_each(|cache| cache.drain(&mut em));
    em
}

fn clear_states(em: &mut Emitter, fresh: Value) {
    let clear = |em: &mut Emitter, &(buffer, words): &(Buffer, u32)| {
        let step = words.min(LINE_BYTES / 8);
        let (first, zeros) = (em.address(buffer), em.b.int(Type::vector(Elem::I64, step), 0));
        let bounds = em.up_to(words, step);
        em.repeat(bounds, &[], |em, word, _| {
            let address = em.b.add_ptr(first, word, 8);
            em.b.store(address, zeros);
            vec![]
        });
    };
    let goes_on = em.b.compare_int(Compare::Eq, fresh, 0);
    let is_fresh = em.b.not(goes_on);
    em.when(is_fresh, |em| std::mem::take(&mut em.launch_states).iter().for_each(|state| clear(em, state)));
    std::mem::take(&mut em.call_states).iter().for_each(|state| clear(em, state));
}

fn param_infos(kernel: &Function, analysis: &Analysis) -> Vec<ParamInfo> {
    let info = |(name, &param): (&String, &Value)| {
        let elem = kernel.ty(param).elem;
        let reaches = |origins| elem == Elem::Ptr && analysis.derived_from(param).meets(origins);
        ParamInfo { name: name.clone(), elem, read: reaches(analysis.read), written: reaches(analysis.written) }
    };
    kernel.param_names.iter().zip(&kernel.body.args).map(info).collect()
}

fn load_field(b: &mut Builder, base: Value, offset: usize, elem: Elem) -> Value {
    let address = b.add_bytes(base, offset as i64);
    if elem != Elem::I1 {
        return b.load(address, elem);
    }
    let byte = b.load(address, Elem::I8);
    b.cast(Cast::Trunc, byte, Elem::I1)
}

fn load_arguments(b: &mut Builder, context: Value, kernel: &Function) -> Vec<Value> {
    let words = load_field(b, context, offset_of!(Context, arguments), Elem::Ptr);
    kernel
        .body
        .args
        .iter()
        .enumerate()
        .map(|(index, &param)| load_field(b, words, 8 * index, kernel.ty(param).elem))
        .collect()
}

fn program_ids(b: &mut Builder, mut program: Value, grid: [Value; 3]) -> [Value; 3] {
    grid.map(|size| {
        let size = b.cast(Cast::ZExt, size, Elem::I64);
        let id = b.binary(Binary::URem, program, size);
        program = b.binary(Binary::UDiv, program, size);
        b.cast(Cast::Trunc, id, Elem::I32)
    })
}
