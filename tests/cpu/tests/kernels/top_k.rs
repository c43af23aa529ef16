//! Top-k of each element type, on both sides of the row length that gets a first threshold.

use fastrand::Rng;
use nnbake_compiler::ir::parse;

#[test]
fn every_type_matches_the_evaluator() {
    const ROWS: usize = 3;

    let mut rng = Rng::with_seed(0);
    for (element, size) in [("i8", 1), ("i16", 2), ("i32", 4), ("i64", 8), ("f32", 4)] {
        for (len, k) in [(5, 5), (31, 4), (32, 4), (301, 7)] {
            let text = format!(
                "%x: {element}[{ROWS},{len}] = input\n%y: i32[{ROWS},{k}] = top_k %x\noutput %y"
            );
            let input = (0..ROWS * len * size).map(|_| rng.u8(..)).collect();
            super::check(&parse(&text).unwrap(), &vec![input], &text);
        }
    }
}
