//! What the reader makes of TTIR, as seen through the interpreter.

mod branches;
mod expansions;
mod externs;
mod refusals;

use oarlock_interp::{Buffers, Launch};

/// A module whose kernel takes `%p`, a pointer to `i32`, and `%n`, an `i32`.
fn module(body: &str, other_functions: &str) -> String {
    format!(
        r#"#loc = loc("/app/kernel.py":1:0)
        "builtin.module"() ({{
          "tt.func"() <{{function_type = (!tt.ptr<i32>, i32) -> (), sym_name = "kernel"}}> ({{
          ^entry(%p: !tt.ptr<i32> loc("p"(#loc)), %n: i32 loc("n"(#loc))):
            {body}
            "tt.return"() : () -> ()
          }}) {{noinline = false}} : () -> () loc(#loc)
          {other_functions}
        }}) : () -> ()
        #user = loc("/app/ops/triton/kernel.py":7:3 to :9)
        #library = loc("/env/site-packages/triton/language/standard.py":200:1)
        #call = loc(callsite("x"(#library) at #user))"#
    )
}

fn function(name: &str, body: &str) -> String {
    format!("\"tt.func\"() <{{sym_name = \"{name}\", sym_visibility = \"private\"}}> ({{\n{body}\n}}) : () -> ()\n")
}

fn constant(name: &str, value: &str, ty: &str) -> String {
    format!("%{name} = \"arith.constant\"() <{{value = {value} : {ty}}}> : () -> {ty}\n")
}

/// The reader takes the types of operands from their definitions, so these tests leave them out.
fn op(result: &str, name: &str, operands: &str, attributes: &str, ty: &str) -> String {
    format!("%{result} = \"{name}\"({operands}) <{{{attributes}}}> : () -> {ty}\n")
}

fn print(value: &str) -> String {
    format!("\"tt.print\"({value}) <{{hex = false, isSigned = array<i32: 1>, prefix = \"\"}}> : () -> ()\n")
}

/// The bits of each lane that is printed, with `%p` pointing to 0, 1, 2, 3.
fn printed(text: &str, n: u64) -> Vec<u64> {
    let kernel = oarlock_ttir::read(text).unwrap_or_else(|error| panic!("{error}\n{text}"));
    let mut memory = Buffers::default();
    let launch = Launch { arguments: &[memory.add((0..4).flat_map(i32::to_le_bytes)), n], grid: [1; 3], fuel: 1 << 30 };
    oarlock_interp::run(&kernel, &launch, &mut memory).unwrap().iter().map(|report| report.values[0]).collect()
}

/// The fuzzer's seeds are modules as Triton 3.9 prints them.
#[test]
fn real_modules_are_read() {
    let seeds = [
        (include_str!("../../../../fuzz/seeds/atomics.mlir"), "fn atomics(p: ptr, n: i32) @ \"kernels.py\":44"),
        (include_str!("../../../../fuzz/seeds/control.mlir"), "fn control(p: ptr, n: i32) @ \"kernels.py\":17"),
        (include_str!("../../../../fuzz/seeds/products.mlir"), "fn products(a: ptr, s: ptr, out: ptr)"),
    ];
    for (module, start) in seeds {
        let text = oarlock_ttir::read(module).unwrap().to_string();
        assert!(text.starts_with(start) && !text.contains("standard.py"), "{text}");
    }
}

/// The lanes of `%r`.
fn result(body: &[String]) -> Vec<u64> {
    printed(&module(&(body.concat() + &print("%r")), ""), 0)
}
