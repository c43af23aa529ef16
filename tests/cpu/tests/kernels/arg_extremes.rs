//! Arg-max and arg-min, along rows and along columns.

use fastrand::Rng;
use nnbake_codegen::program::Program;
use nnbake_compiler::Options;
use nnbake_compiler::formulas::candidate_index;
use nnbake_compiler::ir::{Data, parse};

use super::check_steps;

/// A search as the importers write it.
fn search(element: &str, op: &str, [outer, len, inner]: [usize; 3]) -> String {
    let is_float = element == "f32";
    let mut extreme = format!("{op}(x0, x1)");
    if is_float {
        extreme = format!("select(equal(x1, x1), {extreme}, x0)");
    }
    let candidate = candidate_index(is_float, len as i32 - 1, 0);
    let indices = Vec::from_iter(0..len);
    format!(
        "%x: {element}[{outer},{len},{inner}] = input
        %e: {element}[{outer},1,{inner}] = fold %x axis=1 {{ {extreme} }}
        %i: i32[{len},1] = const values={indices:?}
        %c: i32[{outer},{len},{inner}] = map %x, %e, %i {{ {candidate} }}
        %r: i32[1,{outer},{len},{inner}] = reshape %c
        %y: i32[1,{outer},1,{inner}] = fold %r axis=2 {{ min(x0, x1) }}
        output %y"
    )
}

/// Few different elements, so that most runs have ties.
fn elements(random: &mut Rng, element: &str, count: usize) -> Vec<u8> {
    const FLOATS: [f32; 10] = [
        f32::NAN,
        -f32::NAN,
        0.0,
        -0.0,
        -1e-40,
        -1.5,
        2.5,
        f32::MAX,
        f32::INFINITY,
        f32::NEG_INFINITY,
    ];

    let mut bytes = Vec::new();
    let mut choices = 1;
    for index in 0..count {
        if index % 40 == 0 {
            choices = random.usize(1..=FLOATS.len());
        }
        let choice = random.usize(..choices);
        match element {
            "f32" => bytes.extend(Data::new(&[FLOATS[choice]]).bytes()),
            _ => bytes.push([3, 2, 130, 129, 1, 254, 127, 128, 0, 255][choice]),
        }
    }
    bytes
}

#[test]
fn ties_and_nan_go_as_in_the_evaluator() {
    let mut random = Rng::with_seed(0);
    let rows = [8, 16, 17, 21, 50].map(|len| [24, len, 1]);
    let columns = [[1, 2, 8], [3, 5, 16], [2, 21, 35]];
    for element in ["f32", "i8", "u8"] {
        for op in ["max", "min"] {
            for extents in rows.into_iter().chain(columns).chain([[1, 300, 1]]) {
                let input = elements(&mut random, element, extents.iter().product());
                let steps = check_steps(&search(element, op, extents), &vec![input]);
                assert!(matches!(steps[..], [only] if only.starts_with("arg_extreme")));
            }
        }
    }
}

#[test]
fn a_needed_extreme_is_still_computed_and_other_indices_are_no_search() {
    let steps = |text: &str| {
        let program = Program::new(parse(text).unwrap(), &Options::default()).unwrap();
        let names = program.steps.iter().map(|step| step.action.name());
        names.collect::<Vec<_>>().join(" ")
    };
    let text = search("u8", "max", [8, 8, 1]);
    assert_eq!(
        steps(&format!("{text}\noutput %e")),
        "fold arg_extreme_8bit"
    );
    for (from, to) in [("[0, 1,", "[1, 0,"), ("%i: i32[8,1]", "%i: i32[8,1,1]")] {
        assert_eq!(steps(&text.replace(from, to)), "fold loop fold");
    }
}
