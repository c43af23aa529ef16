//! What convolutions and matrix products do with a finished sum.

use nnbake_compiler::ir::{Bounds, Domain, ElementType, LinearLayer};

use super::channels::Channels;
use super::{NodeLowering, Obstacle};
use crate::access::quad_type;
use crate::expression::{clamp, print_binary_function, rescale};
use crate::shader::ShaderBuilder;
use crate::writer::Code;

impl<'a> NodeLowering<'a> {
    /// Defines `epilogue(pixel, quad, sum)`, which also stores the result. The caller binds `bias`.
    pub(super) fn define_epilogue(
        &self,
        shader: &mut ShaderBuilder<'a>,
        layer: &LinearLayer<'a>,
        channels: Channels,
    ) -> Result<(), Obstacle> {
        let statements = self.epilogue_statements(shader, "", layer, channels)?;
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
    ) -> Result<String, Obstacle> {
        let activated = bias_rescale_and_clamp(shader, prefix, layer, channels);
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

/// An expression of `sum` for all of the epilogue that comes before the residual.
fn bias_rescale_and_clamp(
    shader: &mut ShaderBuilder<'_>,
    prefix: &str,
    layer: &LinearLayer<'_>,
    channels: Channels,
) -> String {
    let biased = format!(
        "sum + {}",
        channels.load_per_channel(&format!("{prefix}bias"))
    );
    let Some(requantization) = &layer.epilogue.requantization else {
        return clamp(biased, layer.epilogue.clamp, Domain::Float);
    };
    let rescaled = match &requantization.multipliers[..] {
        [shared] => rescale(&biased, *shared),
        multipliers => {
            // Two rows of one table, since bindings are few.
            let name = format!("{prefix}multipliers");
            let mantissas = multipliers.iter().map(|multiplier| multiplier.mantissa);
            let exponents = multipliers.iter().map(|multiplier| multiplier.exponent);
            shader.bind_table(&name, mantissas.chain(exponents).collect());
            let mantissas = channels.load_per_channel(&name);
            let exponents = channels.load(&name, "1");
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
