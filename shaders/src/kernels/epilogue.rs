//! What convolutions and matrix products do with a finished sum.

use nnbake_compiler::ir::{Bounds, Domain, Epilogue};

use super::channels::Channels;
use super::{Obstacle, Step};
use crate::access::number;
use crate::expression::{Printer, clamp, rescale};
use crate::shader::{Shader, emit};

impl<'a> Step<'a> {
    /// Defines `finish(pixel, quad, sum)`. The caller binds `bias`.
    pub(super) fn define_finish(
        &self,
        shader: &mut Shader<'a>,
        epilogue: &Epilogue,
        channels: Channels,
    ) -> Result<(), Obstacle> {
        let element = self.result_type().element;
        let biased = format!("sum + {}", channels.read("bias", None));
        let mut values = match &epilogue.requantization {
            None => clamp(biased, epilogue.clamp, Domain::Float),
            Some(requantization) => {
                let rescaled = match &requantization.multipliers[..] {
                    [only] => rescale(&biased, *only),
                    all => {
                        shader.bind_table("mantissas", all.iter().map(|it| it.mantissa).collect());
                        shader.bind_table("exponents", all.iter().map(|it| it.exponent).collect());
                        let [mantissas, exponents] =
                            ["mantissas", "exponents"].map(|it| channels.read(it, None));
                        format!("rescale({biased}, {mantissas}, {exponents})")
                    }
                };
                // Clamping first keeps the zero point from overflowing the sum.
                let (Bounds { low, high }, zero) = (
                    epilogue.clamp.then(element.range().into()),
                    requantization.output_zero,
                );
                let bounds = Bounds {
                    low: low - f64::from(zero),
                    high: high - f64::from(zero),
                };
                format!("{} + ({zero})", clamp(rescaled, bounds, Domain::Int))
            }
        };
        emit!(
            shader,
            "fn finish(pixel: u32, quad: u32, sum: vec4<{}>) {{\n{}",
            number(element),
            channels.locate()
        );
        if let Some(sum) = &epilogue.residual {
            self.bind(shader, "residual", self.operand(3));
            emit!(
                shader,
                "let x0 = {values};\nlet x1 = {};",
                channels.read("residual", Some("pixel"))
            );
            values = Printer {
                domains: &[element.domain(); 2],
                pick: &|_, _| unreachable!("a sum picks nothing"),
            }
            .print(sum)?;
        }
        emit!(
            shader,
            "let values = {values};\n{}\n}}",
            channels.write("values")
        );
        Ok(())
    }
}
