//! What convolutions and matrix products do with a finished sum.

use nnbake_compiler::ir::{Bounds, Domain, LinearLayer};

use super::channels::Channels;
use super::{NodeLowering, Obstacle};
use crate::access::quad_type;
use crate::expression::{clamp, print_binary_function, rescale};
use crate::shader::ShaderBuilder;
use crate::writer::emit;

impl<'a> NodeLowering<'a> {
    /// Defines `epilogue(pixel, quad, sum)`, which also stores the result. The caller binds `bias`.
    pub(super) fn define_epilogue(
        &self,
        shader: &mut ShaderBuilder<'a>,
        layer: &LinearLayer<'a>,
        channels: Channels,
    ) -> Result<(), Obstacle> {
        let element = self.result_type().element;
        let activated = bias_rescale_and_clamp(shader, layer, channels);
        let mut residual_sum = None;
        if let Some((residual, expr)) = layer.residual.zip(layer.epilogue.residual.as_ref()) {
            self.bind(shader, "residual", residual);
            residual_sum = Some(print_binary_function(expr, element.domain())?);
        }
        let header = format!(
            "fn epilogue(pixel: u32, quad: u32, sum: {})",
            quad_type(element)
        );
        shader.code.block(header, |code| {
            channels.declare_indices(code);
            if let Some(residual_sum) = residual_sum {
                emit!(code, "let x0 = {activated};");
                emit!(code, "let x1 = {};", channels.load("residual", "pixel"));
                emit!(code, "let values = {residual_sum};");
            } else {
                emit!(code, "let values = {activated};");
            }
            channels.store(code);
        });
        Ok(())
    }
}

/// An expression of `sum` for all of the epilogue that comes before the residual.
fn bias_rescale_and_clamp(
    shader: &mut ShaderBuilder<'_>,
    layer: &LinearLayer<'_>,
    channels: Channels,
) -> String {
    let biased = format!("sum + {}", channels.load_per_channel("bias"));
    let Some(requantization) = &layer.epilogue.requantization else {
        return clamp(biased, layer.epilogue.clamp, Domain::Float);
    };
    let rescaled = match &requantization.multipliers[..] {
        [shared] => rescale(&biased, *shared),
        multipliers => {
            shader.bind_table(
                "mantissas",
                multipliers.iter().map(|m| m.mantissa).collect(),
            );
            shader.bind_table(
                "exponents",
                multipliers.iter().map(|m| m.exponent).collect(),
            );
            let mantissas = channels.load_per_channel("mantissas");
            let exponents = channels.load_per_channel("exponents");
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
