//! Times a push and its pop. Run it by itself, and under `oarlock profile`.

use std::hint::black_box;
use std::time::Instant;

/// Turns are short, so that most are not interrupted, but each still fills several chunks of a recording.
const TURNS: usize = 151;
const PAIRS: u32 = 10_000;

fn main() {
    let turn = |_| {
        let start = Instant::now();
        for _ in 0..PAIRS {
            black_box(oarlock_trace::range_push(black_box("forward pass")));
            black_box(oarlock_trace::range_pop());
        }
        start.elapsed().as_secs_f64() * 1e9 / f64::from(PAIRS)
    };
    let mut nanos: Vec<f64> = (0..TURNS).map(turn).collect();
    nanos.sort_by(f64::total_cmp);
    println!("a push and a pop: {:.1} ns", nanos[TURNS / 2]);
}
