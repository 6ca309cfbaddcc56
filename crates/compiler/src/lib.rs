//! The pipeline from Triton's IR to an object that the runtime can load.

mod count;

use oarlock_abi::{Elem, Formula, KernelInfo, Level, Watch};
pub use oarlock_ir::Error;
use oarlock_ir::{Function, Location, Op, verify_loop, verify_tile};
pub use oarlock_lower::{Decision, Note};

/// The passes recurse over regions and expressions, and the caller's stack may be small.
const STACK_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The vector width and registers that loops are shaped for.
    pub level: Level,
    /// The instructions that may be used. Tests set it apart from `level`, to run any shape on any host.
    pub machine: Level,
    /// See [`KernelInfo::assumes_disjoint`].
    pub assume_disjoint: bool,
    /// Whether a float multiplication may fuse with the addition that uses it.
    pub contract: bool,
    pub watch: Watch,
    /// Whether to fill [`Compiled::dumps`].
    pub dump: bool,
}

pub struct Compiled {
    pub object: Vec<u8>,
    pub info: KernelInfo,
    pub notes: Vec<Note>,
    pub decisions: Vec<Decision>,
    /// Each stage's file extension and text.
    pub dumps: Vec<(String, String)>,
}

/// `ttir` is a module in MLIR's generic form.
pub fn compile(ttir: &str, options: &Options) -> Result<Compiled, Error> {
    guarded(|| pipeline(&oarlock_ttir::read(ttir)?, options))
}

/// For a kernel that another compiler builds: the operations of one program's dots, and each parameter's type.
pub fn count_flops(ttir: &str) -> Result<(Option<Formula>, Vec<Elem>), Error> {
    guarded(|| {
        let kernel = oarlock_lower::canonicalise(&oarlock_ttir::read(ttir)?, |_, _| Ok(()))?;
        Ok((count::count(&kernel).flops, kernel.body.args.iter().map(|&param| kernel.ty(param).elem).collect()))
    })
}

pub fn compile_tile(kernel: &Function, options: &Options) -> Result<Compiled, Error> {
    guarded(|| {
        verify_tile(kernel)?;
        pipeline(kernel, options)
    })
}

fn pipeline(kernel: &Function, options: &Options) -> Result<Compiled, Error> {
    let Options { level, machine, assume_disjoint, contract, watch, .. } = *options;
    let mut dumps = vec![];
    let mut finished = |stage: &str, function: &Function, verify: fn(&Function) -> Result<(), Error>| {
        dumps.extend(options.dump.then(|| (stage.to_owned(), function.to_string())));
        let verdict = if cfg!(debug_assertions) { verify(function) } else { Ok(()) };
        verdict.map_err(|error| Error { message: format!("invalid IR at stage {stage}: {}", error.message), ..error })
    };

    let (mut checks, params, mut number) = (None, kernel.param_names.len(), 0);
    let mut kernel = oarlock_lower::canonicalise(kernel, |pass, kernel| {
        number += 1;
        finished(&format!("{number}-{pass}.tile"), kernel, verify_tile)
    })?;
    let counts = count::count(&kernel);
    if let Watch::Bounds | Watch::BoundsAndRaces = watch {
        let checked = oarlock_lower::add_checks(&kernel, watch, assume_disjoint);
        (kernel, checks) = (checked.0, Some(checked.1));
    }
    finished("tile", &kernel, verify_tile)?;
    let report_guards = watch == Watch::Guards;
    let lowering = oarlock_lower::Options { level, assume_disjoint, report_guards, disabled: None };
    let lowered = oarlock_lower::lower(&kernel, lowering)?;
    finished("loop", &lowered.function, verify_loop)?;
    let expanded = oarlock_expand::expand(&lowered.function, machine);
    finished("expanded", &expanded, verify_loop)?;
    let backend = oarlock_llvm::Options { machine, contract };
    let object = oarlock_llvm::emit(&expanded, &backend)?;

    if options.dump {
        dumps.push(("ll".into(), oarlock_llvm::llvm_ir(&expanded, &backend)?));
        dumps.push(("s".into(), oarlock_llvm::assembly(&expanded, &backend)?));
    }
    // The runtime supplies the parameters that checking adds.
    let info = KernelInfo { params: lowered.info.params[..params].to_vec(), checks, counts, ..lowered.info };
    let notes = [lowered.notes, library_calls(&kernel, machine)].concat();
    Ok(Compiled { object, info, notes, decisions: lowered.decisions, dumps })
}

fn library_calls(kernel: &Function, machine: Level) -> Vec<Note> {
    let mut notes = vec![];
    kernel.body.walk(&mut |inst| {
        let Op::Map(op) = inst.op else { return };
        let operands: Vec<_> = inst.operands.iter().map(|&operand| kernel.ty(operand).elem).collect();
        let is_tile = !kernel.ty(inst.results[0]).is_scalar();
        if is_tile && oarlock_expand::calls_library(op, &operands, machine) {
            notes.push(Note::library_call(kernel.location(inst.loc)));
        }
    });
    notes.dedup();
    notes
}

/// Runs `work` on a stack of its own, and turns a panic into an error.
fn guarded<T: Send>(work: impl FnOnce() -> Result<T, Error> + Send) -> Result<T, Error> {
    let failure = |message: String| Error::new(&Location::default(), message);
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("oarlock-compile".into()).stack_size(STACK_BYTES);
        let thread =
            thread.spawn_scoped(scope, work).map_err(|error| failure(format!("cannot start the compiler: {error}")))?;
        thread.join().unwrap_or_else(|panic| {
            let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(failure(format!("internal error in Oarlock's compiler: {}", cause.unwrap_or("no message"))))
        })
    })
}
