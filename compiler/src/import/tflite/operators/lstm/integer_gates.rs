//! From the sums of an integer LSTM's gates to the arguments of their activations: peepholes and
//! layer normalization, as LiteRT computes them.

use std::ops::Range;

use super::integers::symmetric_scale;
use super::{LayerNorm, Lstm};
use crate::Result;
use crate::compose::{Composer, placeholders, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::{SumRescale, SumRounding, times};
use crate::ir::BinaryOp::{Add, Less, ShiftRounding};
use crate::ir::ElementType::{I16, I32, I64};
use crate::ir::UnaryOp::{ToInt, ToWide};
use crate::ir::{Bounds, Domain, ElementType, IntegerLstm, Multiplier, Scalar, TensorType, Value};

/// Of a mean, and of a normalized sum.
const NORM_BITS: i32 = 10;

/// So that 32 bits hold the sum of a normalized row.
const MAX_NORMALIZED_CELLS: usize = 1 << 16;

/// Consecutive gates that are computed together, as `[batch, gates, cells]`.
pub(super) struct GateGroup {
    /// Their positions among the gates that the LSTM has.
    positions: Range<usize>,
    peepholes: Option<Peepholes>,
    norms: Option<Norms>,
}

struct Peepholes {
    weights: Value,
    to_sums: Factors,
}

struct Norms {
    weights: Value,
    biases: Value,
    to_arguments: Factors,
    /// What stands in for a variance below 1.
    fallback_variances: Value,
}

/// A multiplier for each gate, as two columns.
struct Factors {
    mantissas: Value,
    exponents: Value,
}

impl Factors {
    fn new(composer: &mut Composer, reals: &[f64]) -> Result<Self> {
        let multipliers = reals.iter().map(|&real| Multiplier::nearest(real));
        let multipliers = multipliers.collect::<Result<Vec<_>>>()?;
        Ok(Self {
            mantissas: composer.table(multipliers.iter().map(|it| it.mantissa), 1)?,
            exponents: composer.table(multipliers.iter().map(|it| it.exponent), 1)?,
        })
    }

    fn apply(&self, composer: &mut Composer, value: Value, element: ElementType) -> Result<Value> {
        let [sum, mantissa, exponent] = placeholders();
        let rescale = SumRescale {
            rounding: SumRounding::Twice,
            domain: Domain::Int,
            sum,
            mantissa,
            exponent,
            zero_point: 0.into(),
            clamp: Bounds::NONE,
        };
        let operands = [value, self.mantissas, self.exponents];
        composer.map(&operands, rescale.formula(), element)
    }
}

/// A number for each cell, as `[1, 1, cells]` without a scale.
fn row(composer: &mut Composer, value: Value, element: ElementType, cells: usize) -> Result<Value> {
    let found = composer.ty(value);
    let expected = TensorType::new(element, [cells]);
    ensure!(
        found.element == element && found.has_shape_of(&expected),
        "expected {expected} for a gate, found {found}"
    );
    let plain = composer.with_quantization(value, None)?;
    composer.reshape(plain, [1, 1, cells])
}

impl GateGroup {
    /// `sum_scales` are by gate. `peeped` is as for [`misplaced`].
    pub fn new(
        composer: &mut Composer,
        lstm: &Lstm,
        gates: Range<usize>,
        sum_scales: [f32; 4],
        cell_power: i32,
        peeped: [usize; 2],
    ) -> Result<Self> {
        let mut peepholes = None;
        if lstm.peepholes[gates.start].is_some() {
            let mut rows = Vec::new();
            let mut factors = Vec::new();
            for gate in gates.clone() {
                let (weights, scale) = match lstm.peepholes[gate] {
                    Some(weights) => (weights, symmetric_scale(&composer.ty(weights))?),
                    None => (composer.filled(TensorType::new(I16, [lstm.cells]), 0)?, 0.0),
                };
                let weights = row(composer, weights, I16, lstm.cells)?;
                rows.push(misplaced(composer, weights, peeped)?);
                let cell_scale = libm::ldexp(1.0, cell_power);
                let factor = cell_scale * f64::from(scale) / f64::from(sum_scales[gate]);
                factors.push(f64::from(factor as f32));
            }
            peepholes = Some(Peepholes {
                weights: composer.concat(&rows, 1)?,
                to_sums: Factors::new(composer, &factors)?,
            });
        }
        let norms: Option<Vec<_>> = lstm.norms[gates.clone()].iter().copied().collect();
        let norms = norms.map(|norms| Norms::new(composer, &norms, lstm.cells));
        Ok(Self {
            positions: gates.start - lstm.first_gate..gates.end - lstm.first_gate,
            peepholes,
            norms: norms.transpose()?,
        })
    }

    /// `sums` are those of all gates, and `cell` is `[batch, 1, cells]`.
    pub fn arguments(&self, composer: &mut Composer, sums: Value, cell: Value) -> Result<Value> {
        let mut sums = composer.slice(sums, 1, self.positions.clone())?;
        if let Some(Peepholes { weights, to_sums }) = &self.peepholes {
            let products = composer.map_i32(&[*weights, cell], x(0) * x(1))?;
            let products = to_sums.apply(composer, products, I32)?;
            sums = composer.map(&[sums, products], x(0) + x(1), I16)?;
        }
        match &self.norms {
            Some(norms) => norms.apply(composer, sums),
            None => Ok(sums),
        }
    }
}

/// The weights of a peephole where LiteRT applies them. It takes the cells of `rows` rows as one
/// list, and weights only `rows` runs of `width` there, which is that of the hidden state. Without
/// a projection to fewer numbers, that changes nothing.
fn misplaced(composer: &mut Composer, weights: Value, [rows, width]: [usize; 2]) -> Result<Value> {
    let cells = composer.shape(weights)[2];
    ensure_supported!(
        width <= cells,
        "in integers a peephole cannot go with a projection from {cells} to more numbers"
    );
    if width == cells {
        return Ok(weights);
    }
    let used = composer.slice(weights, 2, 0..width)?;
    let runs = composer.broadcast_to(used, [rows, 1, width])?;
    let list = composer.flattened(runs, 0)?;
    let list = composer.with_length(list, 0, rows * cells)?;
    composer.reshape(list, [rows, 1, cells])
}

impl Norms {
    fn new(composer: &mut Composer, norms: &[LayerNorm], cells: usize) -> Result<Self> {
        ensure_supported!(
            cells <= MAX_NORMALIZED_CELLS,
            "{cells} normalized cells are past the limit of {MAX_NORMALIZED_CELLS}"
        );
        let mut weights = Vec::new();
        let mut biases = Vec::new();
        let mut factors = Vec::new();
        let mut fallbacks = Vec::new();
        for norm in norms {
            weights.push(row(composer, norm.factor, I16, cells)?);
            biases.push(row(composer, norm.bias, I32, cells)?);
            let scale = symmetric_scale(&composer.ty(norm.factor))?;
            factors.push(libm::ldexp(scale.into(), IntegerLstm::GATE_BITS));
            fallbacks.push(((10_000.0 * scale) as i32).max(1));
        }
        Ok(Self {
            weights: composer.concat(&weights, 1)?,
            biases: composer.concat(&biases, 1)?,
            to_arguments: Factors::new(composer, &factors)?,
            fallback_variances: composer.table(fallbacks, 1)?,
        })
    }

    fn apply(&self, composer: &mut Composer, sums: Value) -> Result<Value> {
        let [mean, variance] = self.statistics(composer, sums)?;
        let [inverse, shift] = composer.inverse_sqrt(variance)?;
        let centred = x(0) * (1 << NORM_BITS) - x(1);
        let normalized = times(centred, x(2)).with(ShiftRounding, x(3));
        let normalized = composer.map_i32(&[sums, mean, inverse, shift], normalized)?;
        let weighted = (x(0) * x(1) + x(2)).with(ShiftRounding, NORM_BITS);
        let weighted = composer.map_i32(&[normalized, self.weights, self.biases], weighted)?;
        self.to_arguments.apply(composer, weighted, I16)
    }

    /// The mean of each row with [`NORM_BITS`] fraction bits, and its variance with none.
    fn statistics(&self, composer: &mut Composer, sums: Value) -> Result<[Value; 2]> {
        const UNIT: i64 = 1 << NORM_BITS;

        let cells = composer.shape(sums)[2] as i64;
        let total = composer.reduce_rows(sums, Add)?;
        let mean = x(0).apply(ToWide) * Scalar::Wide(UNIT) / Scalar::Wide(cells);
        let mean = composer.map_i32(&[total], mean.apply(ToInt))?;
        let squares = composer.map(&[sums], (x(0) * x(0)).apply(ToWide), I64)?;
        let sum_of_squares = composer.reduce_rows(squares, Add)?;

        // The reciprocal of the count is truncated, so it is exact only for a power of two.
        let mean_square = x(0) * Scalar::Wide(UNIT * UNIT / cells);
        let squared_mean = x(1).apply(ToWide) * x(1).apply(ToWide);
        let variance = ((mean_square - squared_mean) / Scalar::Wide(UNIT * UNIT)).apply(ToInt);
        let variance = composer.map_i32(&[sum_of_squares, mean], variance)?;
        let positive = x(0).with(Less, 1).select(x(1), x(0));
        let variance = composer.map_i32(&[variance, self.fallback_variances], positive)?;
        Ok([mean, variance])
    }
}
