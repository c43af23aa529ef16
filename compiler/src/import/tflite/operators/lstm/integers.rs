//! The integer LSTMs that TFLite Micro lacks, in LiteRT's arithmetic. That forms its factors in `f32`.

use super::integer_gates::GateGroup;
use super::{
    ACTIVATED_SCALE, CELL_GATE, FORGET_GATE, INPUT_GATE, INPUT_WEIGHTS, Lstm, LstmState,
    OUTPUT_GATE, RECURRENT_WEIGHTS, cell_power,
};
use crate::compose::{AffineParts, Composer, ProductKind, ProductOptions, Rescaling, Sigmoid, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::{Affine, affine};
use crate::import::tflite::context::OperatorContext;
use crate::ir::BinaryOp::ShiftRounding;
use crate::ir::ElementType::{I8, I16, I32};
use crate::ir::UnaryOp::Tanh;
use crate::ir::{Bounds, ElementType, Expr, IntegerLstm, Multiplier, TensorType, Value};
use crate::{Error, Result};

/// The position among the intermediate tensors of the hidden state before any projection. The sums
/// of the four gates come before it.
const HIDDEN_INTERMEDIATE: usize = 4;

pub(super) struct IntegerStep<'l> {
    lstm: &'l Lstm,
    from_input: Product,
    recurrent: Product,
    /// Those that precede the next cell state.
    early_gates: GateGroup,
    /// The output gate, if a peephole makes it wait for that state.
    late_gate: Option<GateGroup>,
    cell_power: i32,
    cell_bounds: Bounds,
    to_hidden: Multiplier,
    hidden_zero: i32,
    projection: Option<(Product, Bounds)>,
}

struct Product {
    weights: Value,
    bias: Value,
    rescaling: Rescaling,
}

impl Product {
    fn new(
        composer: &mut Composer,
        weights: Value,
        bias: Option<Value>,
        rescaling: Rescaling,
    ) -> Result<Self> {
        let [outputs, _] = composer.ty(weights).dimensions()?;
        let bias = match bias {
            Some(bias) => bias,
            None => composer.filled(TensorType::new(I32, [outputs]), 0)?,
        };
        let [weight_element, bias_element] = [weights, bias].map(|value| composer.element(value));
        ensure_supported!(
            weight_element == I8 && bias_element == I32,
            "it needs i8 weights and i32 biases, not {weight_element} and {bias_element}"
        );
        Ok(Self {
            weights,
            bias,
            rescaling,
        })
    }

    fn of(&self, composer: &mut Composer, rows: Value, element: ElementType) -> Result<Value> {
        let shape = [composer.shape(rows)[0], composer.shape(self.weights)[0]];
        composer.rescaled_product(
            ProductKind::MatMul,
            [rows, self.weights, self.bias],
            &self.rescaling,
            TensorType::new(element, shape),
            ProductOptions::default(),
        )
    }
}

/// The one scale of a tensor whose zero point is 0.
pub(super) fn symmetric_scale(ty: &TensorType) -> Result<f32> {
    let (scale, zero_point) = affine(ty, "weight tensor")?;
    ensure_supported!(
        zero_point == 0,
        "its weights have the zero point {zero_point}, not 0"
    );
    Ok(scale)
}

fn intermediate(cx: &OperatorContext<'_, '_>, position: usize) -> Result<Affine> {
    let tensor = cx.importer.tensor(cx.operator.intermediates[position])?;
    let zero_point = tensor.zero_points.first().copied().unwrap_or(0);
    match (&tensor.scales[..], i8::try_from(zero_point)) {
        (&[scale], Ok(zero_point)) if scale > 0.0 => Ok((scale, zero_point.into())),
        _ => Err(Error::new(format!(
            "its intermediate tensor {position} needs one positive scale, and a zero point that is an i8"
        ))),
    }
}

/// A clip as whole steps of `scale`, within a type. One below a step means no limit.
fn stored_clip(clip: f32, scale: f32, element: ElementType) -> Bounds {
    match ((clip / scale) as i32).min(*element.range().end()) {
        steps @ 1.. => Bounds::magnitude(steps.into()),
        _ => Bounds::NONE,
    }
}

impl<'l> IntegerStep<'l> {
    /// LiteRT takes `rows_at_once` rows of the batch in one step.
    pub fn new(
        cx: &mut OperatorContext<'_, '_>,
        lstm: &'l Lstm,
        state: LstmState,
        rows_at_once: usize,
    ) -> Result<Self> {
        check_supported(cx, lstm)?;
        let [hidden_type, cell_type] = [state.hidden, state.cell].map(|value| cx.ty(value));
        let cell_power = cell_power(&cell_type, -15..=-9)?;
        let cell_scale = affine(&cell_type, "cell state")?.scale();
        let from_input = affine(&cx.input_type(0)?, "input")?;
        let from_hidden = affine(&hidden_type, "hidden state")?;
        let (hidden_scale, mut hidden_zero) = intermediate(cx, HIDDEN_INTERMEDIATE)?;

        let mut sum_scales = [1.0 / (1 << IntegerLstm::GATE_BITS) as f32; 4];
        if lstm.is_normalized() {
            for gate in lstm.gates() {
                sum_scales[gate] = intermediate(cx, gate)?.scale();
            }
        }
        let mut gate_product = |first: usize, source: Affine, weights, bias| {
            let mut factors = Vec::new();
            for gate in lstm.gates() {
                let scale = symmetric_scale(&cx.input_type(first + gate)?)?;
                let factor = scale * source.scale() / sum_scales[gate];
                factors.extend(std::iter::repeat_n(f64::from(factor), lstm.cells));
            }
            let rescaling = Rescaling::symmetric(source.zero_point(), factors, 0);
            Product::new(cx, weights, bias, rescaling)
        };
        let from_input = gate_product(INPUT_WEIGHTS, from_input, lstm.input_weights, lstm.bias)?;
        let recurrent = gate_product(RECURRENT_WEIGHTS, from_hidden, lstm.recurrent_weights, None)?;

        let peeped = [rows_at_once, hidden_type.shape[1]];
        let mut group = |gates| GateGroup::new(cx, lstm, gates, sum_scales, cell_power, peeped);
        let (early_gates, late_gate) = if lstm.peepholes[OUTPUT_GATE].is_some() {
            let early = group(lstm.first_gate..OUTPUT_GATE)?;
            (early, Some(group(OUTPUT_GATE..OUTPUT_GATE + 1)?))
        } else {
            (group(lstm.gates())?, None)
        };

        let mut projection = None;
        if let Some(weights) = lstm.projection {
            // LiteRT stores what it projects with the opposite zero point.
            hidden_zero = -hidden_zero;
            let factor = symmetric_scale(&cx.ty(weights))? * hidden_scale / from_hidden.scale();
            let rescaling =
                Rescaling::symmetric(hidden_zero, vec![factor.into()], from_hidden.zero_point());
            let product = Product::new(cx, weights, lstm.projection_bias, rescaling)?;
            let bounds = stored_clip(lstm.projection_clip, cx.result_affine()?.scale(), I8);
            projection = Some((product, bounds));
        }
        let to_hidden = ACTIVATED_SCALE * ACTIVATED_SCALE / f64::from(hidden_scale);
        Ok(Self {
            lstm,
            from_input,
            recurrent,
            early_gates,
            late_gate,
            cell_power,
            cell_bounds: stored_clip(lstm.cell_clip, cell_scale, I16),
            to_hidden: Multiplier::nearest((to_hidden as f32).into())?,
            hidden_zero,
            projection,
        })
    }

    pub fn next(
        &self,
        composer: &mut Composer,
        input: Value,
        past: LstmState,
    ) -> Result<LstmState> {
        let [batch, cells] = composer.ty(past.cell).dimensions()?;
        let own = self.from_input.of(composer, input, I16)?;
        // This part is not saturated before it is added.
        let recurrent = self.recurrent.of(composer, past.hidden, I32)?;
        let sums = composer.map(&[own, recurrent], x(0) + x(1), I16)?;
        let sums = composer.reshape(sums, [batch, self.lstm.gates().len(), cells])?;

        let past_cell = composer.reshape(past.cell, [batch, 1, cells])?;
        let early = self.early_gates.arguments(composer, sums, past_cell)?;
        let cell = self.next_cell(composer, early, past_cell)?;
        let output = match &self.late_gate {
            Some(group) => group.arguments(composer, sums, cell)?,
            None => self.gate(composer, early, OUTPUT_GATE)?,
        };
        let output = activated(composer, output, Sigmoid::Logistic)?;
        let squashed = composer.sigmoid_by_series(cell, -self.cell_power, Sigmoid::Tanh)?;
        let product = (x(0) * x(1)).rescale(self.to_hidden) + self.hidden_zero;
        let hidden = composer.map(&[output, squashed], product, I8)?;

        let mut hidden = composer.reshape(hidden, [batch, cells])?;
        if let Some((projection, bounds)) = &self.projection {
            let projected = projection.of(composer, hidden, I8)?;
            hidden = composer.clamp(projected, *bounds)?;
        }
        let cell = composer.reshape(cell, [batch, cells])?;
        Ok(LstmState { hidden, cell })
    }

    /// One of `[batch, gates, cells]`.
    fn gate(&self, composer: &mut Composer, gates: Value, gate: usize) -> Result<Value> {
        let index = gate - self.lstm.first_gate;
        composer.slice(gates, 1, index..index + 1)
    }

    fn next_cell(&self, composer: &mut Composer, arguments: Value, cell: Value) -> Result<Value> {
        let candidate = self.gate(composer, arguments, CELL_GATE)?;
        let candidate = activated(composer, candidate, Sigmoid::Tanh)?;
        let shares = composer.slice(arguments, 1, 0..CELL_GATE - self.lstm.first_gate)?;
        let shares = activated(composer, shares, Sigmoid::Logistic)?;
        let forget = self.gate(composer, shares, FORGET_GATE)?;
        let input = match self.lstm.first_gate {
            INPUT_GATE => self.gate(composer, shares, INPUT_GATE)?,
            _ => composer.map_i32(&[forget], Expr::from(i32::from(i16::MAX)) - x(0))?,
        };
        let retained = (x(0) * x(1)).with(ShiftRounding, 15);
        let added = (x(2) * x(3)).with(ShiftRounding, 30 + self.cell_power);
        let next = (retained + added).clamp(self.cell_bounds);
        composer.map(&[forget, cell, input, candidate], next, I16)
    }
}

fn activated(composer: &mut Composer, gates: Value, function: Sigmoid) -> Result<Value> {
    composer.sigmoid_by_series(gates, IntegerLstm::GATE_BITS, function)
}

fn check_supported(cx: &mut OperatorContext<'_, '_>, lstm: &Lstm) -> Result<()> {
    ensure_supported!(
        lstm.activation == x(0).apply(Tanh),
        "in integers its activation must be TANH"
    );
    ensure_supported!(
        cx.input_type(0)?.element == I8,
        "in i16 it needs an input gate, and has no peephole, projection or normalization"
    );
    let intermediates = cx.operator.intermediates.len();
    ensure_supported!(
        intermediates == HIDDEN_INTERMEDIATE + 1,
        "in i8 it needs 5 intermediate tensors, not {intermediates}"
    );
    let has_peephole = |gate: usize| lstm.peepholes[gate].is_some();
    let mut others = lstm.first_gate..CELL_GATE;
    ensure!(
        others.all(|gate| has_peephole(gate) == has_peephole(OUTPUT_GATE)),
        "only some of its gates have a peephole"
    );
    Ok(())
}
