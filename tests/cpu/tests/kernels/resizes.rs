//! Bilinear resizing of floats and of bytes.

use fastrand::Rng;
use nnbake_codegen::program::Program;
use nnbake_compiler::Options;
use nnbake_compiler::formulas::resize::bilinear;
use nnbake_compiler::ir::ElementType::{self, F32, I8, U8};
use nnbake_compiler::ir::parse;

use super::{check_steps, random_tensor};

/// The three tables of an axis with half-pixel centres, whose positions are in steps of `1 / steps`.
fn tables(name: &str, [from, to, stride]: [usize; 3], steps: f32, element: ElementType) -> String {
    let mut neighbours = [Vec::new(), Vec::new()];
    let mut distances = Vec::new();
    for index in 0..to {
        let exact = (index as f32 + 0.5) * from as f32 / to as f32 - 0.5;
        let position = (exact * steps).round() / steps;
        let [first, second] = [position.floor(), position.ceil()].map(|at| at as usize);
        neighbours[0].push(first.min(from - 1) * stride);
        neighbours[1].push(second.min(from - 1) * stride);
        let distance = position - first.min(from - 1) as f32;
        distances.push(distance * if element == I8 { 1024.0 } else { 1.0 });
    }
    let shape = if name == "row" { "1,1" } else { "1" };
    let distance_type = if element == I8 { "i32" } else { "f32" };
    let [first, second] = neighbours;
    let distances = Vec::from_iter(distances.iter().map(f32::to_string)).join(",");
    format!(
        "%{name}0: i32[{to},{shape}] = const values={first:?}
        %{name}1: i32[{to},{shape}] = const values={second:?}
        %{name}2: {distance_type}[{to},{shape}] = const values=[{distances}]"
    )
}

/// The statements that make `%y`, of two images.
fn resize(element: ElementType, from: [usize; 2], to: [usize; 3], steps: f32) -> String {
    let [height, width] = from;
    let [rows, columns, channels] = to;
    let operands = "%x, %row0, %row1, %row2, %column0, %column1, %column2";
    format!(
        "%x: {element}[2,1,{},{channels}] = input
        {}
        {}
        %y: {element}[2,{rows},{columns},{channels}] = map {operands} {{ {} }}",
        height * width,
        tables("row", [height, rows, width], steps, element),
        tables("column", [width, columns, 1], steps, element),
        bilinear(element),
    )
}

#[test]
fn stretching_and_shrinking_match_the_evaluator() {
    let mut random = Rng::with_seed(0);
    for (element, steps) in [(F32, 1000.0), (I8, 1024.0), (U8, 128.0)] {
        for (from, to) in [
            ([3, 4], [6, 8, 16]),
            ([2, 3], [7, 5, 21]),
            ([9, 11], [4, 3, 3]),
            ([1, 1], [2, 3, 33]),
            ([4, 20], [5, 67, 1]),
        ] {
            let [rows, columns, channels] = to;
            let count = 2 * from[0] * from[1] * channels;
            let inputs = vec![random_tensor(&mut random, element.name(), count)];
            let kernel = if element == F32 {
                "resize_f32"
            } else {
                "resize_8bit"
            };
            let text = resize(element, from, to, steps);
            assert_eq!(
                check_steps(&format!("{text}\noutput %y"), &inputs),
                [kernel]
            );
            let shape = [2, rows + 1, columns + 2, channels];
            let bordered =
                format!("{text}\n%z: {element}{shape:?} = border %y pad=[[1,0],[1,1]]\noutput %z");
            assert_eq!(check_steps(&bordered, &inputs), [kernel, "border"]);
        }
    }
}

#[test]
fn unsigned_bytes_stay_in_floats_where_those_round() {
    let text = resize(U8, [2, 3], [7, 5, 21], 256.0) + "\noutput %y";
    let program = Program::new(parse(&text).unwrap(), &Options::default()).unwrap();
    assert_eq!(program.steps[0].action.name(), "loop");
}
