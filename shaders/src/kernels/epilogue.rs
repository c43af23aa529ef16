//! What convolutions and matrix products do with a finished sum.

use nnbake_compiler::ir::{Bounds, Domain, ElementType, LinearLayer, Multiplier};

use super::channels::Channels;
use super::{NodeLowering, Obstacle};
use crate::access::quad_type;
use crate::expression::{clamp, print_binary_function, rescale};
use crate::shader::ShaderBuilder;
use crate::writer::Code;

/// Where a layer's bias comes from.
pub enum Bias<'a> {
    Operand,
    Zero,
    /// The bytes of an `i32` for each channel, made at build time.
    Integers(Box<dyn Fn() -> Vec<u8> + 'a>),
}

impl<'a> NodeLowering<'a> {
    /// Defines `epilogue(pixel, quad, sum)`, which also stores the result.
    pub(super) fn define_epilogue(
        &self,
        shader: &mut ShaderBuilder<'a>,
        layer: &LinearLayer<'a>,
        channels: Channels,
        bias: Bias<'a>,
    ) -> Result<(), Obstacle> {
        let statements = self.epilogue_statements(shader, "", layer, channels, bias)?;
        let element = self.result_type().element;
        define_store(&mut shader.code, channels, element, &statements);
        Ok(())
    }

    /// Statements that declare the `values` of a `sum`, for the current quad of a `pixel`. The names of
    /// their bindings start with `prefix`.
    pub(super) fn epilogue_statements(
        &self,
        shader: &mut ShaderBuilder<'a>,
        prefix: &str,
        layer: &LinearLayer<'a>,
        channels: Channels,
        bias: Bias<'a>,
    ) -> Result<String, Obstacle> {
        let mut constants = Constants {
            name: format!("{prefix}constants"),
            channels,
            rows: Vec::new(),
        };
        let biased = match bias {
            Bias::Operand => {
                let name = format!("{prefix}bias");
                self.bind(shader, &name, layer.bias);
                format!("sum + {}", channels.load_per_channel(&name))
            }
            Bias::Zero => "sum".to_owned(),
            Bias::Integers(row) => format!("sum + {}", constants.add(row)),
        };
        let activated = rescale_and_clamp(biased, layer, &mut constants);
        constants.bind(shader);
        let Some((residual, expr)) = layer.residual.zip(layer.epilogue.residual.as_ref()) else {
            return Ok(format!("let values = {activated};"));
        };
        let name = format!("{prefix}residual");
        self.bind(shader, &name, residual);
        Ok(format!(
            "let x0 = {activated};
            let x1 = {};
            let values = {};",
            channels.load(&name, "pixel"),
            print_binary_function(expr, self.result_type().element.domain())?
        ))
    }
}

/// Defines `epilogue(pixel, quad, sum)`, which stores the `values` that the `statements` declare.
pub fn define_store(code: &mut Code, channels: Channels, element: ElementType, statements: &str) {
    let ty = quad_type(element);
    code.block(
        format!("fn epilogue(pixel: u32, quad: u32, sum: {ty})"),
        |code| {
            channels.declare_indices(code);
            code.lines(statements);
            channels.store(code);
        },
    );
}

/// Rows with an `i32` for each channel. They share a buffer, since a shader has few bindings.
struct Constants<'a> {
    name: String,
    channels: Channels,
    rows: Vec<Box<dyn Fn() -> Vec<u8> + 'a>>,
}

impl<'a> Constants<'a> {
    /// Returns an expression for the current quad of the row.
    fn add(&mut self, row: Box<dyn Fn() -> Vec<u8> + 'a>) -> String {
        let load = self.channels.load(&self.name, &self.rows.len().to_string());
        self.rows.push(row);
        load
    }

    fn bind(self, shader: &mut ShaderBuilder<'a>) {
        let Self { name, rows, .. } = self;
        if !rows.is_empty() {
            let count = rows.len() * self.channels.count();
            let bytes = move || rows.iter().flat_map(|row| row()).collect();
            shader.bind_derived(&name, ElementType::I32, count, bytes);
        }
    }
}

/// An expression for what comes between the bias and the residual.
fn rescale_and_clamp<'a>(
    biased: String,
    layer: &LinearLayer<'a>,
    constants: &mut Constants<'a>,
) -> String {
    let Some(requantization) = &layer.epilogue.requantization else {
        return clamp(biased, layer.epilogue.clamp, Domain::Float);
    };
    let rescaled = match &requantization.multipliers[..] {
        [shared] => rescale(&biased, *shared),
        multipliers => {
            let mut add = |field: fn(&Multiplier) -> i32| {
                let row = move || {
                    multipliers
                        .iter()
                        .map(field)
                        .flat_map(i32::to_le_bytes)
                        .collect()
                };
                constants.add(Box::new(row))
            };
            let mantissas = add(|multiplier| multiplier.mantissa);
            let exponents = add(|multiplier| multiplier.exponent);
            format!("rescale({biased}, {mantissas}, {exponents})")
        }
    };
    // The zero point is added after the clamp, where it cannot overflow.
    let zero = requantization.output_zero;
    let type_range = layer.element(layer.result()).range();
    let Bounds { low, high } = layer.epilogue.clamp.then(type_range.into());
    let bounds = Bounds {
        low: low - f64::from(zero),
        high: high - f64::from(zero),
    };
    format!("{} + ({zero})", clamp(rescaled, bounds, Domain::Int))
}
