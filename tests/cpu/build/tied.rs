//! Embeddings whose table is gathered and then multiplied, in each format of weights.

use std::fmt::Debug;

const ROWS: usize = 150;
const COLUMNS: usize = 61;

pub struct Tied {
    /// It starts with the bits of a weight.
    pub name: &'static str,
    pub text: String,
}

/// Defines a constant, whose elements `number` makes of integers below 251.
fn table<T: Debug>(label: &str, element: &str, number: fn(i32) -> T) -> String {
    let scrambled = |index: usize| (index * index / 7 % 251) as i32;
    let values: Vec<_> = (0..ROWS * COLUMNS).map(scrambled).map(number).collect();
    format!("%{label}: {element}[{ROWS},{COLUMNS}] = const values={values:?}\n")
}

/// `table` defines `%table`, and `product` defines `%scores`. The others are element types.
fn model(table: &str, element: &str, bias: &str, product: &str) -> String {
    format!(
        "nnb 1
        %ids: i32[3,1] = input
        {table}
        %source: {element}[1,{ROWS},{COLUMNS}] = reshape %table
        %rows: {element}[1,3,{COLUMNS}] = map %source, %ids {{ pick(x0, 1, x1) }}
        %bias: {bias}[{ROWS}] = const values={:?}
        {product}
        output %rows
        output %scores",
        [0; ROWS]
    )
}

fn of_floats(table: &str) -> String {
    let product = format!(
        "%sums: f32[3,{ROWS}] = matmul %rows, %table, %bias
        %scores: f32[3,{ROWS}] = map %sums {{ x0 * 0.0625 }}"
    );
    model(table, "f32", "f32", &product)
}

fn of_scaled(number: fn(i32) -> i32) -> String {
    let scales: Vec<_> = (1..=ROWS).map(|row| row as f32 / 9000.0).collect();
    of_floats(&format!(
        "{}%scales: f32[{ROWS},1] = const values={scales:?}
        %table: f32[{ROWS},{COLUMNS}] = map %stored, %scales {{ float(x0 - 0) * x1 }}",
        table("stored", "i8", number)
    ))
}

fn of_bytes(number: fn(i32) -> i32) -> String {
    let product = format!(
        "%scores: i8[3,{ROWS}] = matmul %rows, %table, %bias zero_points=[0,0,0] multipliers=[[1800000000,-9]]"
    );
    model(&table("table", "i8", number), "i8", "i32", &product)
}

fn of_hybrid() -> String {
    let product = format!(
        "%wide: i16[1,3,{COLUMNS}] = map %rows {{ x0 }}
        %scores: i32[3,{ROWS}] = matmul %wide, %table, %bias"
    );
    model(
        &table("table", "i8", |seed| seed - 125),
        "i8",
        "i32",
        &product,
    )
}

pub fn models() -> Vec<Tied> {
    let fraction = |seed| seed as f32 / 128.0 - 1.0;
    let widened = format!(
        "{}%table: f32[{ROWS},{COLUMNS}] = map %stored {{ x0 }}",
        table("stored", "f16", fraction)
    );
    let texts = [
        ("32_floats", of_floats(&table("table", "f32", fraction))),
        ("16_floats", of_floats(&widened)),
        ("8_scaled", of_scaled(|seed| seed - 125)),
        ("4_scaled", of_scaled(|seed| seed % 16 - 8)),
        ("8_bytes", of_bytes(|seed| seed - 125)),
        ("4_bytes", of_bytes(|seed| seed % 16 - 8)),
        ("8_hybrid", of_hybrid()),
    ];
    texts.map(|(name, text)| Tied { name, text }).into()
}
