//! What one iteration over the input channels loads and multiplies.
//!
//! Integers are multiplied as packed signed bytes. With the zero points `zx` and `zw`, and `n`
//! products, `Σ (x - zx)(w - zw) = Σ xw - zx Σ w - zw Σ x + n zx zw`.
//!
//! An `i16` input is two such bytes: `256 high + low - zx`, with a zero point of -128.

use nnbake_compiler::ir::ElementType::{self, F32, I16, U8};
use nnbake_compiler::ir::LinearLayer;

use super::Product;
use crate::shader::ShaderBuilder;
use crate::writer::{Code, emit};

pub const COMPONENTS: [&str; 4] = ["x", "y", "z", "w"];

#[derive(Clone, Copy)]
pub struct Iteration {
    pub input: ElementType,
    /// 1, 4 or 8 floats, 4 or 16 bytes, or 4 of `i16`.
    pub channels: usize,
}

impl Iteration {
    /// The length of `Weights`. A row has one float, or a word of four bytes, for each of four outputs.
    pub fn rows(self) -> usize {
        if self.input == F32 {
            self.channels
        } else {
            self.channels / 4
        }
    }

    pub fn define_types(self, shader: &mut ShaderBuilder<'_>) {
        let row = if self.input == F32 { "f32" } else { "u32" };
        shader.alias("Inputs", self.loaded_type(self.input));
        shader.alias("Row", &format!("vec4<{row}>"));
        shader.alias("Weights", &format!("array<Row, {}>", self.rows()));
    }

    /// The type of this many consecutive elements.
    fn loaded_type(self, element: ElementType) -> &'static str {
        match self.channels {
            1 => "f32",
            8 => "array<vec4<f32>, 2>",
            16 => "vec4<u32>",
            _ if element == I16 => "vec2<u32>",
            _ if element.is_byte() => "u32",
            _ => "vec4<f32>",
        }
    }
}

/// The zero points of a layer of integers, once its inputs and weights are made signed bytes.
#[derive(Clone, Copy)]
pub struct ZeroPoints {
    pub input: i32,
    pub weight: i32,
}

impl ZeroPoints {
    /// `None` for a layer of floats.
    pub fn of(layer: &LinearLayer<'_>) -> Option<Self> {
        let input = layer.element(layer.input);
        let requantization = layer.epilogue.requantization.as_ref();
        let weight_zero = requantization.map_or(0, |requantization| requantization.weight_zero);
        (input != F32).then(|| Self {
            input: layer.epilogue.input_zero() - signed_offset(input),
            weight: weight_zero - signed_offset(layer.element(layer.weights)),
        })
    }
}

/// What to subtract from the lowest byte of this type to make it an `i8`. An XOR with it does the same.
pub fn signed_offset(element: ElementType) -> i32 {
    if matches!(element, U8 | I16) { 128 } else { 0 }
}

impl Product {
    /// Defines a `function` that gives one iteration's elements of `tensor`, from the channels that
    /// begin at `start`. It gives zeros beyond the last channel. Unless `is_inside`, bytes read as
    /// `padding`, and other elements as 0.
    pub(super) fn define_load(
        &self,
        code: &mut Code,
        function: &str,
        tensor: &str,
        element: ElementType,
        padding: i32,
    ) {
        // To naga, an array is not of the same type as its alias.
        let ty = if element == self.iteration.input {
            "Inputs"
        } else {
            self.iteration.loaded_type(element)
        };
        let offset = signed_offset(element);
        let sign_bits = splat_byte(offset);
        let padding_word = splat_byte(padding);
        let quad = |index: &str, zero: &str| {
            if self.is_aligned() {
                format!("select(vec4({zero}), {tensor}_quad(start / 4 + {index}), is_inside)")
            } else {
                let inside = format!("select(vec4({zero}), {}, is_inside)", gather(tensor, index));
                within_depth(&inside, index, zero)
            }
        };
        let body = match self.iteration.channels {
            1 => format!("return select(0.0, {tensor}_at(start + iteration), is_inside);"),
            8 => format!(
                "let first = {};
                let second = {};
                return Inputs(first, second);",
                quad("iteration * 2", "0.0"),
                quad("(iteration * 2 + 1)", "0.0")
            ),
            16 => format!(
                "let words = {tensor}_words(start / 16 + iteration) ^ vec4({sign_bits});
                return select(vec4({padding_word}), words, is_inside);"
            ),
            _ if element == I16 => format!(
                "let values = {};
                return vec2(pack_low_bytes(values) ^ {sign_bits}, pack_low_bytes(values >> vec4(8u)));",
                quad("iteration", "0")
            ),
            _ if element.is_byte() && self.is_aligned() => format!(
                "return select({padding_word}, {tensor}_word(start / 4 + iteration) ^ {sign_bits}, is_inside);"
            ),
            _ if element.is_byte() => format!(
                "let bytes = select(vec4({padding}), {} - {offset}, is_inside);
                return pack_low_bytes({});",
                gather(tensor, "iteration"),
                within_depth("bytes", "iteration", "0")
            ),
            _ => format!("return {};", quad("iteration", "0.0")),
        };
        let header = format!("fn {function}(start: u32, iteration: u32, is_inside: bool) -> {ty}");
        code.block(header, |code| code.lines(&body));
    }

    /// `is_bias_folded` says whether `zx Σ w` was subtracted from the bias at build time.
    pub(super) fn define_add_products(&self, code: &mut Code, is_bias_folded: bool) {
        let header = "fn add_products(sum: Sum, x: Inputs, w: Weights) -> Sum";
        code.block(header, |code| {
            match (self.zero_points, self.iteration.channels) {
                (Some(zero_points), _) => self.add_byte_products(code, zero_points, is_bias_folded),
                (None, 1) => code.lines("return sum + x * w[0];"),
                (None, 4) => code.lines("return multiply_add(sum, x, w[0], w[1], w[2], w[3]);"),
                (None, _) => code.lines(
                    "let halfway = multiply_add(sum, x[0], w[0], w[1], w[2], w[3]);
                return multiply_add(halfway, x[1], w[4], w[5], w[6], w[7]);",
                ),
            }
        });
    }

    /// Adds `xw - zx w - zw x`.
    fn add_byte_products(&self, code: &mut Code, zero_points: ZeroPoints, is_bias_folded: bool) {
        code.lines("var total = sum;");
        for (row, component) in COMPONENTS.iter().enumerate().take(self.iteration.rows()) {
            let x = match self.iteration.loaded_type(self.iteration.input) {
                "u32" => "x".to_owned(),
                _ => format!("x.{component}"),
            };
            let mut terms = format!("dot_bytes({x}, w[{row}])");
            if self.iteration.input == I16 {
                terms += " + dot_bytes(x.y, w[0]) * 256";
            }
            if zero_points.input != 0 && !is_bias_folded {
                terms += &format!(" - dot_bytes({}, w[{row}])", splat_byte(zero_points.input));
            }
            if zero_points.weight != 0 {
                let ones = splat_byte(1);
                terms += &format!(" - dot_word({x}, {ones}) * ({})", zero_points.weight);
            }
            emit!(code, "total += {terms};");
        }
        code.lines("return total;");
    }
}

/// The quad of channels with this `index`, in which those beyond the depth repeat the last.
fn gather(tensor: &str, index: &str) -> String {
    format!("{tensor}_gather(start + quad_indices({index} * 4, DEPTH - 1))")
}

/// That quad's `values`, with `zero` for the channels beyond the depth.
fn within_depth(values: &str, index: &str, zero: &str) -> String {
    format!("select(vec4({zero}), {values}, quad_indices({index} * 4, DEPTH) < vec4(DEPTH))")
}

/// The literal of a word that holds this byte four times.
fn splat_byte(byte: i32) -> String {
    format!("{:#010x}u", u32::from_le_bytes([byte as u8; 4]))
}
