//! The entry point around a kernel's body: arguments, the loop over programs, and what the runtime is told.

use std::mem::offset_of;

use oarlock_abi::{Atomics, Context, KernelInfo, Level, ParamInfo, SiteKind};
use oarlock_ir::{
    Binary, Builder, Cast, Compare, Control, Elem, Error, Function, Op, TileOp, Type, Value, remove_dead_code,
    verify_tile,
};

use crate::analysis::{Analysis, grid_order};
use crate::cost::LINE_BYTES;
use crate::emit::{Emitter, Environment};
use crate::expr::Buffer;
use crate::notes::{Decision, Note, Slowdown};
use crate::promote::promote;
use crate::schedule::{Merge, PrefetchPlan};
use crate::target::{FastPath, Target};
use crate::walk::{Launch, Walker};
use crate::widen::widen;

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
    let (target, order) = (Target::new(options.level, options.disabled), grid_order(kernel));
    let merge = Merge::choose(&target, kernel, order[0]);
    let (widened, arguments) = (merge.as_ref().map(|merge| widen(kernel, merge)), kernel.body.args.len());
    let (kernel, merged) = (widened.as_ref().unwrap_or(kernel), merge.map_or(1, |merge| merge.programs));
    debug_assert_eq!(verify_tile(kernel).map_err(|error| error.message), Ok(()));

    let analysis = Analysis::new(kernel, options.assume_disjoint);
    // A program may wait for those before it, and prints should come in the order that people count in.
    let prints = kernel.body.any(&|inst| matches!(inst.op, Op::Tile(TileOp::Report(SiteKind::Print { .. }))));
    let order = if analysis.waits || prints { [0, 1, 2] } else { order };
    let entry =
        Entry { kernel, analysis: &analysis, target, report_guards: options.report_guards, order, merged, arguments };
    let first = entry.emit(PrefetchPlan::default());
    let mut em = first.prefetch_plan.improved().map_or(first, |better| entry.emit(better));

    let largest = em.scratch.largest();
    if let Some((bytes, loc)) = largest.filter(|&(bytes, _)| bytes > em.target.costs.big_buffer_bytes) {
        em.note(loc, Slowdown::BigScratch(bytes));
    }
    let function = promote(em.b.finish(), &target, &em.carried, &mut em.decisions);
    let (mut function, scratch_bytes) = em.scratch.place(&function);
    if scratch_bytes > MAX_SCRATCH_BYTES {
        let (needed, limit) = (scratch_bytes >> 20, MAX_SCRATCH_BYTES >> 20);
        let message = format!(
            "the kernel's tiles need {needed} MiB of scratch per thread, and the limit is {limit} MiB; use smaller blocks"
        );
        return Err(kernel.error(largest.map(|(_, loc)| loc).unwrap_or_default(), message));
    }
    remove_dead_code(&mut function);

    let params = param_infos(kernel, &analysis)[..arguments].to_vec();
    let used = params.iter().filter(|param| param.read || param.written).count();
    let info = KernelInfo {
        name: kernel.name.clone(),
        assumes_disjoint: options.assume_disjoint && used > 1 && !analysis.written.is_empty(),
        params,
        defers_updates: !em.combining_caches.is_empty(),
        sites: em.sites,
        checks: None,
        counts: Default::default(),
        scratch_bytes,
        work: em.work / u64::from(merged) + kernel.body.insts.len() as u64 / 4,
        merged_programs: merged,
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

#[derive(Clone, Copy)]
struct Entry<'a> {
    kernel: &'a Function,
    analysis: &'a Analysis<'a>,
    target: Target,
    report_guards: bool,
    /// The axes of the grid, fastest first.
    order: [usize; 3],
    /// How many programs the kernel can do at once. If more than one, it is told how many after the launch's `arguments`.
    merged: u32,
    arguments: usize,
}

impl Entry<'_> {
    fn emit(self, prefetch_plan: PrefetchPlan) -> Emitter {
        let Entry { kernel, analysis, target, order, .. } = self;
        let mut b = Builder::new(&kernel.name, kernel.locations.clone());
        let context = b.param("context", Elem::Ptr);
        let [begin, end] = ["begin", "end"].map(|name| b.param(name, Elem::I64));
        let arena = b.param("scratch", Elem::Ptr);
        let fresh = b.param("fresh", Elem::I64);
        let arguments = load_arguments(&mut b, context, kernel, self.arguments);
        let grid = [0, 1, 2].map(|axis| load_field(&mut b, context, offset_of!(Context, grid) + 4 * axis, Elem::I32));
        let sizes = order.map(|axis| grid[axis]);
        let first_ids = program_ids(&mut b, begin, sizes);

        let streaming = load_field(&mut b, context, offset_of!(Context, streaming), Elem::I32);
        let cached = b.compare_int(Compare::Eq, streaming, 0);
        let streaming = b.not(cached);
        let cache_bytes = load_field(&mut b, context, offset_of!(Context, cache_bytes), Elem::I64);
        let zeros = load_field(&mut b, context, offset_of!(Context, zeros), Elem::Ptr);
        let locks = load_field(&mut b, context, offset_of!(Context, locks), Elem::Ptr);
        let env = Environment { context, arena, streaming, cache_bytes, zeros, locks };
        let mut em = Emitter::new(b, target, env, analysis.written, prefetch_plan, self.report_guards);

        if self.merged > 1 {
            em.decided(em.b.loc, format!("up to {} programs run as one", self.merged));
        }

        // What must be set up is known only once the programs' loop is built.
        em.b.open(&[]);
        let launch_at = |counters: &[Value]| {
            let mut ids = first_ids;
            order.iter().zip(counters).for_each(|(&axis, &counter)| ids[axis] = counter);
            Launch { ids, grid, order, is_merged: self.merged > 1 }
        };
        if self.merged > 1 {
            em.do_while(&[&first_ids[..], &[begin]].concat(), |em, state| {
                self.run_merged(em, launch_at(state), [state[3], end], &arguments)
            });
        } else {
            let bounds = [begin, end, em.count(1)];
            em.repeat(bounds, &first_ids, |em, _, counters| {
                Walker::run(em, kernel, analysis, launch_at(counters), &arguments);
                let next = launch_at(counters).next(&mut em.b);
                order.map(|axis| next.ids[axis]).into()
            });
        }
        let programs = em.b.close(vec![]);
        clear_states(&mut em, fresh);
        let caches = em.combining_caches.clone();
        let is_leaving = if caches.is_empty() { em.b.int(Elem::I1, 0) } else { em.b.compare(Compare::Eq, begin, end) };
        let mut programs = Some(programs);
        em.branch(is_leaving, |em, is_leaving| {
            match is_leaving {
                true => caches.iter().for_each(|cache| cache.drain(em)),
                false => programs.take().into_iter().for_each(|programs| em.b.append(programs)),
            }
            vec![]
        });
        em
    }

    /// Does as many neighbours as it can of a range. Returns whether any program is left, and the ids and
    /// the number of the next.
    fn run_merged(
        self,
        em: &mut Emitter,
        mut launch: Launch,
        [program, end]: [Value; 2],
        arguments: &[Value],
    ) -> (Value, Vec<Value>) {
        let (b, axis) = (&mut em.b, self.order[0]);
        let (in_range, in_line) =
            (b.binary(Binary::Sub, end, program), b.binary(Binary::Sub, launch.grid[axis], launch.ids[axis]));
        let most = b.binary_int(Binary::UMin, in_range, self.merged.into());
        let most = b.cast(Cast::Trunc, most, Elem::I32);
        let count = b.binary(Binary::UMin, most, in_line);
        Walker::run(em, self.kernel, self.analysis, launch, &[arguments, &[count]].concat());

        let b = &mut em.b;
        let (others, done) = (b.binary_int(Binary::Sub, count, 1), b.cast(Cast::ZExt, count, Elem::I64));
        launch.ids[axis] = b.binary(Binary::Add, launch.ids[axis], others);
        let (next, program) = (launch.next(b), b.binary(Binary::Add, program, done));
        (b.compare(Compare::SLt, program, end), [&self.order.map(|axis| next.ids[axis])[..], &[program]].concat())
    }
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

fn load_arguments(b: &mut Builder, context: Value, kernel: &Function, count: usize) -> Vec<Value> {
    let words = load_field(b, context, offset_of!(Context, arguments), Elem::Ptr);
    kernel.body.args[..count]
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
