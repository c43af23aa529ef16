//! Layers that keep state in variable tensors. A sequence is unrolled.

use crate::Result;
use crate::compose::{Arithmetic, Composer, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::{affine, rescaled};
use crate::import::tflite::layer::{Layer, clamped};
use crate::ir::BinaryOp::Add;
use crate::ir::ElementType::{F32, I16, I32};
use crate::ir::UnaryOp::{Logistic, Sqrt, Tanh};
use crate::ir::{Bounds, Expr, Multiplier, Quantization, TensorType, Value};

/// The positions of an LSTM's inputs. Where there are four, they are for the input, forget, cell and
/// output gates; peepholes lack the cell gate.
const FROM_INPUT: usize = 1;
const FROM_HIDDEN: usize = 5;
const PEEPHOLES: usize = 9;
const BIASES: usize = 12;
const PROJECTION: usize = 16;
const HIDDEN: usize = 18;
const CELL: usize = 19;
const NORMS: usize = 20;

/// The integer kernel's gates have 12 fraction bits before their activation, and 15 after it.
const GATE_SCALE: f32 = 1.0 / 4096.0;
const UNIT: f64 = 1.0 / 32768.0;

/// Times this, a gate is what [`Composer::squash`] takes.
const GATE_SCALING: [i32; 2] = [3, 0];

struct Lstm {
    /// The four gates, or three if the input gate is what the forget gate leaves.
    gates: Vec<usize>,
    cells: usize,
    /// By gate.
    peepholes: [Option<Value>; 4],
    /// The factor and the bias of each gate's layer normalization.
    norms: [Option<[Value; 2]>; 4],
    activation: Expr,
    cell_clip: f32,
}

pub(super) fn lstm(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let ((value, input), is_time_major) = (layer.input(0)?, layer.get::<bool>(3)?);
    ensure!(
        matches!(layer.operator.inputs.len(), 20 | 24),
        "it cannot have {} inputs",
        layer.operator.inputs.len()
    );
    ensure_supported!(
        !layer.get::<bool>(5)?,
        "diagonal recurrent weights are not implemented"
    );
    let order = if is_time_major { [0, 1, 2] } else { [1, 0, 2] };
    let sequence = layer.transpose(value, &order)?;
    let ([steps, batch, _], [cells, width]) = (
        layer.ty(sequence).dimensions()?,
        layer.input(FROM_HIDDEN + 1)?.1.dimensions()?,
    );
    let (lstm, projection) = (Lstm::new(layer, cells)?, layer.optional_input(PROJECTION)?);
    let is_float = input.element == F32;
    let is_basic = lstm.gates.len() == 4
        && lstm.peepholes[1].or(projection).is_none()
        && lstm.norms[1].is_none();
    ensure_supported!(
        is_float || (is_basic && lstm.activation == x(0).apply(Tanh)),
        "in integers it needs TANH and an input gate, and has no peephole, projection or normalization"
    );

    let [from_input, from_hidden] = [
        lstm.stacked(layer, FROM_INPUT)?,
        lstm.stacked(layer, FROM_HIDDEN)?,
    ];
    let biases: Vec<_> = lstm
        .gates
        .iter()
        .map(|gate| Ok(layer.input(BIASES + gate)?.0))
        .collect::<Result<_>>()?;
    // Normalization comes before the bias.
    let bias = lstm.norms[1]
        .is_none()
        .then(|| layer.concat(&biases, 0))
        .transpose()?;
    let arithmetic = Arithmetic {
        is_asymmetric: layer.get(4)?,
        ..Arithmetic::default()
    };
    let quantization = (!is_float).then_some(Quantization::PerTensor {
        scale: GATE_SCALE,
        zero_point: 0,
    });
    let gates = TensorType {
        quantization,
        ..TensorType::new(
            if is_float { F32 } else { I16 },
            [batch, biases.len() * cells],
        )
    };
    let all = gates.reshaped([steps.saturating_mul(batch), gates.shape[1]]);
    let driven = layer.product(None, ([sequence, from_input], bias), all, arithmetic)?;

    let ((hidden_variable, mut hidden), (cell_variable, mut cell)) = (
        layer.state(HIDDEN, &[batch, width])?,
        layer.state(CELL, &[batch, cells])?,
    );
    let (hidden_type, cell_type, mut outputs) = (layer.ty(hidden), layer.ty(cell), Vec::new());
    ensure!(
        [hidden_type.element, cell_type.element] == [input.element, gates.element],
        "its states cannot be {hidden_type} and {cell_type}"
    );
    for step in 0..steps {
        let own = layer.slice(driven, 0, step * batch..(step + 1) * batch)?;
        let recurrent = layer.product(
            None,
            ([hidden, from_hidden], None),
            gates.clone(),
            arithmetic,
        )?;
        let sums = layer.map(&[own, recurrent], x(0) + x(1), gates.element)?;
        [hidden, cell] = if is_float {
            lstm.float_step(layer, sums, cell)?
        } else {
            lstm.integer_step(layer, sums, cell, [&hidden_type, &cell_type])?
        };
        if let Some(weights) = projection {
            let (bias, clip) = (layer.optional_input(PROJECTION + 1)?, layer.get(2)?);
            let projected = layer.product(
                None,
                ([hidden, weights], bias),
                hidden_type.clone(),
                arithmetic,
            )?;
            hidden = clamped(layer, projected, clip_bounds(clip))?;
        }
        hidden = layer.quantized(hidden, hidden_type.quantization.clone())?;
        outputs.push(hidden);
    }
    layer.importer.write_variable(hidden_variable, hidden)?;
    layer.importer.write_variable(cell_variable, cell)?;
    let outputs = layer
        .concat(&outputs, 0)
        .and_then(|outputs| layer.reshape(outputs, [steps, batch, width]))?;
    layer.transpose(outputs, &order)
}

/// A limit that is not positive is none.
fn clip_bounds(limit: f32) -> Bounds {
    if limit > 0.0 {
        Bounds {
            low: (-limit).into(),
            high: limit.into(),
        }
    } else {
        Bounds::NONE
    }
}

impl Lstm {
    fn new(layer: &mut Layer<'_, '_>, cells: usize) -> Result<Self> {
        let gates: Vec<_> = (usize::from(layer.declared(FROM_INPUT)?.is_none())..4).collect();
        let (mut peepholes, mut norms) = ([None; 4], [None; 4]);
        for &gate in &gates {
            let peephole = if gate == 2 {
                None
            } else {
                layer.optional_input(PEEPHOLES + gate.min(2))?
            };
            peepholes[gate] = peephole
                .map(|weights| layer.dequantized(weights))
                .transpose()?;
            let bias = layer.input(BIASES + gate)?.0;
            norms[gate] = layer
                .optional_input(NORMS + gate)?
                .map(|factor| [factor, bias]);
            ensure!(
                norms[gate].is_some() == norms[gates[0]].is_some(),
                "only some of its gates are normalized"
            );
        }
        let activation = match layer.get::<u8>(0)? {
            4 => x(0).apply(Tanh),
            _ => x(0).clamp(layer.activation(0, &TensorType::new(F32, []))?),
        };
        Ok(Self {
            gates,
            cells,
            peepholes,
            norms,
            activation,
            cell_clip: layer.get(1)?,
        })
    }

    fn stacked(&self, layer: &mut Layer<'_, '_>, first: usize) -> Result<Value> {
        let weights = |gate: &usize| {
            let (weights, ty) = layer.input(first + gate)?;
            ensure!(
                ty.dimensions::<2>()?[0] == self.cells,
                "{ty} are no weights for {} cells",
                self.cells
            );
            Ok(weights)
        };
        let weights: Vec<_> = self.gates.iter().map(weights).collect::<Result<_>>()?;
        layer.stack_weights(&weights)
    }

    fn gate(&self, composer: &mut Composer, sums: Value, gate: usize) -> Result<Value> {
        let first = (gate - self.gates[0]) * self.cells;
        composer.slice(sums, 1, first..first + self.cells)
    }

    fn float_gate(
        &self,
        composer: &mut Composer,
        sums: Value,
        gate: usize,
        cell: Value,
    ) -> Result<Value> {
        let mut sum = self.gate(composer, sums, gate)?;
        if let Some(peephole) = self.peepholes[gate] {
            sum = composer.floats(&[sum, peephole, cell], x(0) + x(1) * x(2))?;
        }
        if let Some([factor, bias]) = self.norms[gate] {
            let (total, count) = (composer.reduce_rows(sum, Add)?, self.cells as f32);
            let centred = composer.floats(&[sum, total], x(0) - x(1) / count)?;
            let squares = composer
                .floats(&[centred], x(0) * x(0))
                .and_then(|it| composer.reduce_rows(it, Add))?;
            sum = composer.floats(
                &[centred, squares, factor, bias],
                x(0) / (x(1) / count + 1e-8).apply(Sqrt) * x(2) + x(3),
            )?;
        }
        composer.floats(
            &[sum],
            if gate == 2 {
                self.activation.clone()
            } else {
                x(0).apply(Logistic)
            },
        )
    }

    /// The new hidden state and cell.
    fn float_step(&self, composer: &mut Composer, sums: Value, cell: Value) -> Result<[Value; 2]> {
        let [forget, fresh] = [
            self.float_gate(composer, sums, 1, cell)?,
            self.float_gate(composer, sums, 2, cell)?,
        ];
        let input = match self.gates[0] {
            0 => self.float_gate(composer, sums, 0, cell)?,
            _ => composer.floats(&[forget], Expr::from(1.0) - x(0))?,
        };
        let cell = composer.floats(
            &[forget, cell, input, fresh],
            (x(0) * x(1) + x(2) * x(3)).clamp(clip_bounds(self.cell_clip)),
        )?;
        let output = self.float_gate(composer, sums, 3, cell)?;
        Ok([
            composer.floats(&[cell, output], self.activation.clone() * x(1))?,
            cell,
        ])
    }

    fn integer_step(
        &self,
        composer: &mut Composer,
        sums: Value,
        cell: Value,
        [hidden, stored]: [&TensorType; 2],
    ) -> Result<[Value; 2]> {
        let mut gate = |gate| {
            self.gate(composer, sums, gate)
                .and_then(|sum| composer.squash(sum, GATE_SCALING, gate == 2))
        };
        let [input, forget, fresh, output] = [gate(0)?, gate(1)?, gate(2)?, gate(3)?];
        let ((hidden_scale, hidden_zero), scale) = (
            affine(hidden, "hidden state")?,
            f64::from(affine(stored, "cell state")?.0),
        );
        let (power, shorts) = (libm::log2(scale).round(), Bounds::from(I16.range()));
        ensure_supported!(
            (libm::log2(scale) - power).abs() < 1e-3 && (-30.0..=0.0).contains(&power),
            "its cell state's scale {scale} is no power of two up to 1"
        );
        let product = |first, factor: f64| {
            Multiplier::nearest(factor).map(|it| (x(first) * x(first + 1)).rescale(it))
        };
        let sum = product(0, UNIT)?.clamp(shorts) + product(2, UNIT * UNIT / scale)?.clamp(shorts);
        let limit = f32::from((f64::from(self.cell_clip) / scale) as i16);
        let cell = composer.map(
            &[forget, cell, input, fresh],
            sum.clamp(clip_bounds(limit)),
            I16,
        )?;
        let shift = 12 + power as i32;
        let squashed = composer.squash(cell, [3 << shift.max(0), (-shift).max(0)], true)?;
        let scaled = product(0, UNIT * UNIT / f64::from(hidden_scale))? + hidden_zero;
        Ok([
            composer.map(&[squashed, output], scaled, hidden.element)?,
            cell,
        ])
    }
}

/// Each filter remembers its last few features. A unit sums `rank` filters, each weighted over time.
pub(super) fn svdf(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let ((value, input), (features, filter), (times, window)) =
        (layer.input(0)?, layer.input(1)?, layer.input(2)?);
    let ([batch, _], [filters, memory], rank) = (
        input.dimensions()?,
        window.dimensions()?,
        layer.count_option(0, 0)?,
    );
    ensure!(
        rank > 0 && filters % rank == 0,
        "{filters} filters do not make units of the rank {rank}"
    );
    let (variable, past) = layer.state(4, &[batch, filters, memory])?;
    let (state, result) = (layer.ty(past), layer.result([batch, filters / rank])?);

    let arithmetic = Arithmetic {
        is_asymmetric: layer.get(2)?,
        ..Arithmetic::default()
    };
    let scales = (input.element != F32)
        .then(|| [&input, &filter, &state, &window, &result].map(|ty| affine(ty, "tensor")));
    let scales = scales
        .map(|all| all.into_iter().collect::<Result<Vec<_>>>())
        .transpose()?;
    let newest = layer.product(
        None,
        ([value, features], None),
        state.reshaped([batch, filters]),
        arithmetic,
    )?;
    let mut parts: Vec<_> = (memory > 1)
        .then(|| layer.slice(past, 2, 1..memory))
        .transpose()?
        .into_iter()
        .collect();
    parts.push(layer.reshape(newest, [batch, filters, 1])?);
    let present = layer.concat(&parts, 2)?;
    layer.importer.write_variable(variable, present)?;

    let (times, number) = if scales.is_some() {
        (times, I32)
    } else {
        (layer.dequantized(times)?, F32)
    };
    let remembered = match state.per_tensor() {
        Some((_, zero_point)) if zero_point != 0 => x(0) - zero_point,
        _ => x(0),
    };
    let weighted = layer.map(&[present, times], remembered * x(1), number)?;
    let weighted = layer.reshape(weighted, [batch, filters / rank, rank * memory])?;
    let mut sums = layer
        .reduce_rows(weighted, Add)
        .and_then(|sums| layer.reshape(sums, result.shape))?;
    if let Some(bias) = layer.optional_input(3)? {
        sums = layer.map(&[sums, bias], x(0) + x(1), number)?;
    }
    let Some(scales) = scales else {
        // Unlike other layers, this one keeps an infinity.
        let bounds = layer.activation(1, &layer.ty(sums))?;
        return clamped(layer, sums, bounds);
    };
    ensure_supported!(
        scales[3].1 == 0,
        "its weights over time need a zero point of 0"
    );
    // Neither runtime applies the activation in integers: the output's range stands for it.
    let factor = f64::from(scales[2].0) * f64::from(scales[3].0) / f64::from(scales[4].0);
    layer.map(
        &[sums],
        rescaled(x(0), factor)? + scales[4].1,
        input.element,
    )
}
