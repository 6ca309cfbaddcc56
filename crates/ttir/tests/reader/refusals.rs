//! What cannot be read is an error that says where and why.

use oarlock_ttir::{MAX_NESTING, read};

use crate::{function, module, op, print, printed};

fn refusal(body: &str, functions: &str) -> String {
    read(&module(body, functions)).unwrap_err().to_string()
}

fn call(callee: usize) -> String {
    format!("\"tt.call\"() <{{callee = @f{callee}}}> : () -> ()\n")
}

/// Functions that each call the next `calls` times.
fn chain(length: usize, calls: usize) -> String {
    let body = |index| if index == length { String::new() } else { call(index + 1).repeat(calls) };
    (0..=length).map(|index| function(&format!("f{index}"), &(body(index) + "\"tt.return\"() : () -> ()"))).collect()
}

#[test]
fn errors_name_the_users_line_and_the_op() {
    let at = |op: &str| refusal(&format!("{op} loc(#call)"), "");
    let unknown = at("\"tt.novel\"() : () -> ()");
    assert_eq!(unknown, "/app/ops/triton/kernel.py:7: `tt.novel`: this operation is not supported");
    assert!(at(&op("r", "ub.poison", "", "", "f4E2M1FN")).ends_with("the type f4E2M1FN is not supported"));
    assert!(at(&op("r", "ub.poison", "", "", "tensor<3xf32>")).contains("powers of two"));
    assert!(at(&op("r", "arith.addi", "%n", "", "i32")).ends_with("`arith.addi`: it has 1 operands, not 2"));
    assert!(at(&op("r", "arith.addi", "%n, %m", "", "i32")).ends_with("%m is not defined"));
    assert!(at(&op("r", "arith.addf", "%n, %n", "", "i32")).contains("kernel.py:7: `fadd`"));
    assert!(at(&op("r", "tt.extern_elementwise", "%n", "symbol = \"mine\"", "i32")).contains("`mine`"));
    let assembly = "asm_string = \"bar.sync 0;\", packed_element = 1 : i32";
    assert!(at(&op("r", "tt.elementwise_inline_asm", "", assembly, "i32")).ends_with("bar.sync 0"));
    assert!(read("module {}").unwrap_err().message.contains("generic form"));
}

#[test]
fn every_truncation_is_refused() {
    let text = module(&print("%n"), "");
    for end in 0..text.rfind("-> ()").unwrap() {
        assert!(read(&text[..end]).is_err());
    }
}

#[test]
fn limits_are_stated() {
    assert!(refusal(&call(0), &function("f0", &(call(0) + "\"tt.return\"() : () -> ()"))).contains("recursion"));
    assert!(refusal(&call(0), &chain(40, 2)).contains("limit of 250000 operations"));
    let wordy = print("%n").replace("\"\"", &format!("\"{}\"", "a".repeat(1 << 20)));
    let callee = function("f0", &format!("^a(%n: i32):\n{wordy}\"tt.return\"() : () -> ()"));
    assert!(refusal(&call(0).replace("\"()", "\"(%n)").repeat(1000), &callee).contains("limit of 250000 operations"));
    assert!(refusal(&call(0), &chain(1000, 1)).contains("limit of 128"));
    assert!(refusal("\"cf.br\"()[^a] : () -> ()\n^a:\n\"cf.br\"()[^a] : () -> ()\n^b:", "").contains("form a loop"));
    for opening in ["\"a.b\"() ({", "\"a.b\"() {x = ", "\"a.b\"() : ", "\"a.b\"() : () -> () loc("] {
        let nest = ["\"a.b\"() ({", "[", "(", "fused["];
        assert!(
            nest.iter()
                .any(|nest| refusal(&(opening.to_string() + &nest.repeat(100_000)), "").contains("limit of 128"))
        );
    }
}

#[test]
fn the_deepest_nesting_fits_a_small_stack() {
    let nest =
        |inner: String, _| format!("\"scf.if\"(%c) ({{ {inner} \"scf.yield\"() : () -> () }}, {{}}) : (i1) -> ()\n");
    let body = op("c", "arith.trunci", "%n", "", "i1") + &(0..MAX_NESTING - 5).fold(print("%n"), nest);
    let run = move || printed(&module(&body, ""), 3);
    assert_eq!(std::thread::Builder::new().stack_size(1 << 20).spawn(run).unwrap().join().unwrap(), [3]);
}
