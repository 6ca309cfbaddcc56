//! Any acyclic graph of blocks keeps its meaning, and its size.

use oarlock_ir::Op;

use crate::{constant, function, module, op, print, printed};

/// Block `i` prints its argument plus `i` and passes that on, to the successor that bit `i % 8` of `%n` picks. The
/// last block, and any whose successors are itself, return it.
fn graph(successors: &[[usize; 2]]) -> String {
    let mut body = "^start(%n: i32):\n\"cf.br\"(%n)[^b0] : (i32) -> ()\n".to_string();
    for (i, [then, otherwise]) in successors.iter().enumerate() {
        body += &format!("^b{i}(%x{i}: i32):\n");
        body += &(constant("i", &i.to_string(), "i32")
            + &op(&format!("y{i}"), "arith.addi", &format!("%x{i}, %i"), "", "i32"));
        body += &(print(&format!("%y{i}")) + &constant("shift", &(i % 8).to_string(), "i32"));
        body += &(op("bits", "arith.shrui", "%n, %shift", "", "i32") + &op("c", "arith.trunci", "%bits", "", "i1"));
        let sizes = "<{operandSegmentSizes = array<i32: 1, 1, 1>}>";
        body += &match (*then == i, then == otherwise) {
            (true, _) => format!("\"tt.return\"(%y{i}) : (i32) -> ()\n"),
            (_, true) => format!("\"cf.br\"(%y{i})[^b{then}] : (i32) -> ()\n"),
            _ => format!("\"cf.cond_br\"(%c, %y{i}, %x{i})[^b{then}, ^b{otherwise}] {sizes} : (i1, i32, i32) -> ()\n"),
        };
    }
    module(&(op("r", "tt.call", "%n", "callee = @graph", "i32") + &print("%r")), &function("graph", &body))
}

fn walk(successors: &[[usize; 2]], n: u64) -> Vec<u64> {
    let (mut block, mut value, mut trace) = (0, n, vec![]);
    loop {
        let ([then, otherwise], sum) = (successors[block], value + block as u64);
        trace.push(sum);
        if then == block {
            return [trace, vec![sum]].concat();
        }
        (block, value) = if then == otherwise || n >> (block % 8) & 1 == 1 { (then, sum) } else { (otherwise, value) };
    }
}

#[test]
fn every_graph_of_five_blocks_keeps_its_paths() {
    let choices = |block: usize| {
        let later = (block + 1..5).flat_map(move |then| (block + 1..5).map(move |otherwise| [then, otherwise]));
        later.chain([[block; 2]])
    };
    let extend = |graphs: Vec<Vec<[usize; 2]>>, block| {
        graphs.iter().flat_map(|graph| choices(block).map(|choice| [&graph[..], &[choice]].concat())).collect()
    };
    for successors in (0..5).fold(vec![vec![]], extend) {
        let text = graph(&successors);
        for n in 0..8 {
            assert_eq!(printed(&text, n), walk(&successors, n), "{successors:?}");
        }
    }
}

#[test]
fn a_long_ladder_is_not_duplicated() {
    let successors: Vec<[usize; 2]> = (0..400).map(|i: usize| [(i + 1).min(399), (i + 2).min(399)]).collect();
    let text = graph(&successors);
    assert_eq!(printed(&text, 0b1011_0010), walk(&successors, 0b1011_0010));
    let mut prints = 0;
    oarlock_ttir::read(&text).unwrap().body.walk(&mut |inst| prints += usize::from(inst.op.has_effect()));
    assert_eq!(prints, 401);
}

#[test]
fn an_early_return_yields_nothing() {
    let body = op("c", "arith.trunci", "%n", "", "i1")
        + "\"cf.cond_br\"(%c)[^out, ^rest] <{operandSegmentSizes = array<i32: 1, 0, 0>}> : (i1) -> ()\n^rest:\n"
        + &print("%n")
        + "\"cf.br\"()[^out] : () -> ()\n^out:";
    let kernel = oarlock_ttir::read(&module(&body, "")).unwrap();
    let branch = kernel.body.insts.last().unwrap();
    assert!(branch.op == Op::If && branch.results.is_empty(), "{kernel}");
}
