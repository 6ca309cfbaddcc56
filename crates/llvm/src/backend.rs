//! Drives LLVM: parses a module, optimises it and generates code. Each call has its own context.

use std::sync::Once;

use inkwell::OptimizationLevel;
use inkwell::context::Context;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::Module;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{CodeModel, FileType, InitializationConfig, RelocMode, Target, TargetMachine, TargetTriple};
use inkwell::values::{BasicValue, InstructionOpcode};
use oarlock_abi::Level;
use object::{Object, ObjectSymbol};

/// The code arrives vectorised and unrolled, so only cleaning and hoisting are left.
const PASSES: &str =
    "function(early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),early-cse)";

const IMPORTS: [&str; 3] = ["memcpy", "memmove", "memset"];

pub struct Optimised<'context> {
    module: Module<'context>,
    machine: TargetMachine,
}

impl Optimised<'_> {
    pub fn text(&self) -> String {
        self.module.to_string()
    }

    pub fn generate(&self, file_type: FileType) -> Result<Vec<u8>, String> {
        let buffer = self.machine.write_to_memory_buffer(&self.module, file_type).map_err(|error| error.to_string())?;
        Ok(buffer.as_slice().to_vec())
    }
}

pub fn optimise<T>(
    mut text: String,
    level: Level,
    finish: impl FnOnce(&Optimised) -> Result<T, String>,
) -> Result<T, String> {
    let machine = target_machine(level)?;
    let layout = machine.get_target_data().get_data_layout();
    // The lexer looks for a NUL just past the end of its buffer.
    text.insert_str(0, &format!("target datalayout = {:?}\n", layout.as_str()));
    text.push('\0');
    let buffer = MemoryBuffer::create_from_memory_range(&text.as_bytes()[..text.len() - 1], "kernel");

    let context = Context::create();
    let module = context.create_module_from_ir(buffer).map_err(|error| error.to_string())?;
    module.set_triple(&machine.get_triple());
    module.verify().map_err(|error| error.to_string())?;
    module.run_passes(PASSES, &machine, PassBuilderOptions::create()).map_err(|error| error.to_string())?;
    if level == Level::Avx2 {
        keep_blends(&module)?;
    }
    finish(&Optimised { module, machine })
}

/// The code generator makes a masked store of one that blends with what was there, unless it is volatile. On AMD's
/// processors that takes several times as long.
fn keep_blends(module: &Module) -> Result<(), String> {
    let blocks = module.get_functions().flat_map(|function| function.get_basic_blocks());
    for inst in blocks.flat_map(|block| block.get_instructions()) {
        let stored = (inst.get_opcode() == InstructionOpcode::Store).then(|| inst.get_operand(0)?.value()).flatten();
        let maker = stored.filter(|value| value.is_vector_value()).and_then(|value| value.as_instruction_value());
        if maker.is_some_and(|maker| maker.get_opcode() == InstructionOpcode::Select) {
            inst.set_volatile(true).map_err(|error| error.to_string())?;
        }
    }
    Ok(())
}

fn target_machine(level: Level) -> Result<TargetMachine, String> {
    static TARGETS: Once = Once::new();
    TARGETS.call_once(|| {
        let config = InitializationConfig { asm_parser: false, disassembler: false, ..<_>::default() };
        Target::initialize_x86(&config);
        Target::initialize_aarch64(&config);
    });
    let (architecture, cpu, features) = match level {
        Level::Baseline => ("x86_64", "x86-64", ""),
        Level::Avx2 => ("x86_64", "x86-64-v3", "+prfchw"),
        Level::Avx512 => ("x86_64", "x86-64-v4", "+prfchw,-prefer-256-bit"),
        Level::Avx512Bf16 => ("x86_64", "x86-64-v4", "+prfchw,-prefer-256-bit,+avx512bf16,+avx512vnni"),
        Level::Neon => ("aarch64", "generic", "+neon,-outline-atomics"),
    };
    let triple = TargetTriple::create(&format!("{architecture}-unknown-linux-gnu"));
    Target::from_triple(&triple)
        .map_err(|error| error.to_string())?
        .create_target_machine(&triple, cpu, features, OptimizationLevel::Default, RelocMode::PIC, CodeModel::Small)
        .ok_or_else(|| format!("LLVM has no {architecture} target"))
}

/// LLVM turns what a machine lacks into library calls, which no loader of ours would resolve.
pub fn check_imports(object: &[u8]) -> Result<(), String> {
    let file = object::File::parse(object).map_err(|error| error.to_string())?;
    let undefined = file.symbols().filter(|symbol| symbol.is_undefined()).filter_map(|symbol| symbol.name().ok());
    let foreign: Vec<&str> = undefined.filter(|name| !name.is_empty() && !IMPORTS.contains(name)).collect();
    if foreign.is_empty() { Ok(()) } else { Err(format!("the code would import {}", foreign.join(", "))) }
}
