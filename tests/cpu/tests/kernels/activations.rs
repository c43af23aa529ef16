//! The smooth activations of a layer, over the whole range of floats.

use super::check_floats;

const FINITE: &str = "-3.4028234663852886e38, 3.4028234663852886e38";

const FORMULAS: [(&str, &str); 5] = [
    ("x0 * logistic(x0)", "Some(Silu)"),
    ("x0 * 0.5 * (erf(x0 * 0.70710677) + 1.0)", "Some(Gelu)"),
    (
        "x0 * 0.5 * (tanh((x0 + x0 * x0 * x0 * 0.044715) * 0.7978846) + 1.0)",
        "Some(TanhGelu)",
    ),
    (
        "0.5 * (1.0 + tanh(0.7978846 * (x0 + 0.044715 * pow(x0, 3.0)))) * x0",
        "Some(TanhGelu)",
    ),
    (
        "0.5 * x0 * (1.0 + tanh(x0 * 0.7978846 * (1.0 + 0.044715 * x0 * x0)))",
        "Some(TanhGelu)",
    ),
];

/// A layer that repeats each input in 35 channels, and then the `formula`.
fn check(formula: &str, clamp: &str, inputs: &[f32]) -> String {
    let rows = inputs.len();
    let [ones, zeros] = [1, 0].map(|value| [value; 35]);
    let text = format!(
        "%x: f32[{rows},1] = input
        %w: f32[35,1] = const values={ones:?}
        %b: f32[35] = const values={zeros:?}
        %layer: f32[{rows},35] = matmul %x, %w, %b {clamp}
        %y: f32[{rows},35] = map %layer {{ {formula} }}
        output %y"
    );
    check_floats(&text, &[inputs.to_vec()])
}

#[test]
fn each_is_accurate_at_every_magnitude() {
    for (formula, name) in FORMULAS {
        // The tolerance is relative to the greatest result.
        for limit in [1e-20, 0.01, 1.0, 4.0, 20.0, 1e3, 1e12] {
            let inputs: Vec<_> = (-40..=40).map(|step| limit * step as f32 / 40.0).collect();
            let call = check(formula, "", &inputs);
            assert!(call.contains(name), "{call}");
        }
    }
}

#[test]
fn the_ends_of_the_range_stay_as_the_formula_has_them() {
    let inputs = [
        f32::NAN,
        f32::INFINITY,
        -f32::INFINITY,
        f32::MAX,
        f32::MIN,
        -1e30,
        -200.0,
        0.0,
        1.0,
    ];
    for (formula, _) in FORMULAS {
        check(formula, "", &inputs);
    }
}

#[test]
fn clamps_to_the_finite_floats_do_not_hide_a_formula() {
    let cubic = format!("clamp(pow(x0, 3.0) * 0.044715, {FINITE})");
    let formula = format!("x0 * 0.5 * (tanh((x0 + {cubic}) * 0.7978846) + 1.0)");
    let inputs = [f32::NAN, f32::INFINITY, -f32::INFINITY, -1e20, -2.0, 0.5];
    let call = check(&formula, &format!("clamp=[{FINITE}]"), &inputs);
    assert!(call.contains("TanhGelu"), "{call}");
}
