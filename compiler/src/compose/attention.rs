//! Attention, as one node and as the plain nodes that define it.

use super::{Composer, ProductOptions, placeholders, x};
use crate::Result;
use crate::error::ensure;
use crate::ir::BinaryOp::{Add, Equal, LessEqual, Max};
use crate::ir::ElementType::F32;
use crate::ir::UnaryOp::Tanh;
use crate::ir::{
    Attention, Bounds, Graph, Guard, NodeId, Op, Size, Softmax, Strided, TensorType, Value,
};

/// Each is a batch of matrices, with a row for each query or key. The batches broadcast.
#[derive(Clone, Copy)]
pub(crate) struct AttentionOperands {
    pub queries: Value,
    pub keys: Value,
    pub values: Value,
    /// What is added to each query's score for each key.
    pub mask: Option<Value>,
}

/// The fields are those of [`Attention`].
#[derive(Clone)]
pub(crate) struct Scoring {
    pub scale: f32,
    pub causal: Option<Size>,
    pub saturates: bool,
    pub guard: Guard,
    /// Unless it is 0, scores approach this magnitude along a `tanh`, before the mask is added.
    pub soft_cap: f32,
}

/// What attention computes on its way.
pub(crate) struct AttentionSteps {
    pub products: Value,
    pub capped: Value,
    pub masked: Value,
    pub weights: Value,
    pub result: Value,
}

/// A graph of plain nodes that does what the attention `id` does.
pub(crate) fn attention_definition(
    graph: &Graph,
    id: NodeId,
    attention: &Attention,
) -> Result<Graph> {
    Composer::define(graph, id, &|composer, operands| {
        let mut read = Vec::new();
        for (position, &operand) in operands.iter().enumerate() {
            let strided = &attention.reads[position];
            let mut sizes = attention.read_sizes(position);
            // The maps broadcast a mask by themselves.
            for (size, stride) in sizes.iter_mut().zip(&strided.strides) {
                if position == Attention::MASK && stride.is(0) {
                    *size = Size::ONE;
                }
            }
            read.push(composer.read(operand, strided.clone(), &sizes)?);
        }
        let operands = AttentionOperands {
            queries: read[Attention::QUERIES],
            keys: read[Attention::KEYS],
            values: read[Attention::VALUES],
            mask: read.get(Attention::MASK).copied(),
        };
        let scoring = Scoring {
            scale: attention.scale,
            causal: attention.causal.clone(),
            saturates: attention.saturates,
            guard: attention.guard,
            soft_cap: 0.0,
        };
        let result = composer.attention_steps(operands, &scoring)?.result;
        let axes = attention.batch.len();
        let mut order = Vec::from_iter((0..axes).chain([axes + 1]));
        order.insert(attention.query_axis, axes);
        Ok(vec![composer.transpose(result, &order)?])
    })
}

impl Composer {
    /// The queries have the whole batch, of at most three axes, and so does the result.
    pub fn attention(&mut self, operands: AttentionOperands, scoring: &Scoring) -> Result<Value> {
        if scoring.soft_cap != 0.0 {
            return Ok(self.attention_steps(operands, scoring)?.result);
        }
        let mut batch = self.sizes(operands.queries);
        let rank = batch.len();
        let matrix = batch.split_off(rank - 2);
        let mut attention = Attention {
            query_axis: batch.len(),
            batch,
            queries: matrix[0].clone(),
            keys: self.ty(operands.keys).size(rank - 2),
            depth: matrix[1].extent(),
            value_depth: self.shape(operands.values)[rank - 1],
            reads: Vec::new(),
            scale: scoring.scale,
            causal: scoring.causal.clone(),
            saturates: scoring.saturates,
            guard: scoring.guard,
        };
        let mut values = vec![operands.queries, operands.keys, operands.values];
        values.extend(operands.mask);
        for (position, value) in values.iter_mut().enumerate() {
            for (axis, size) in attention.read_sizes(position).iter().enumerate() {
                let may_broadcast = axis < rank - 2 || position == Attention::MASK;
                if !(may_broadcast && self.shape(*value)[axis] == 1) {
                    *value = self.with_size(*value, axis, size)?;
                }
            }
            attention
                .reads
                .push(Strided::broadcast(&self.sizes(*value), rank));
        }
        let ty = TensorType::new(F32, attention.result_sizes());
        self.add(Op::Attention(attention.into()), &values, ty)
    }

    pub fn attention_steps(
        &mut self,
        operands: AttentionOperands,
        scoring: &Scoring,
    ) -> Result<AttentionSteps> {
        let Scoring {
            scale, soft_cap, ..
        } = *scoring;
        ensure!(
            scale.is_finite() && soft_cap.is_finite(),
            "its scale or its cap is not finite"
        );
        let limits = if scoring.saturates {
            Bounds::FINITE
        } else {
            Bounds::NONE
        };
        let products = self.products_of_rows(operands.queries, operands.keys)?;
        let products = self.map_f32(&[products], (x(0) * scale).clamp(limits))?;
        let mut capped = products;
        if soft_cap != 0.0 {
            capped = self.map_f32(&[products], (x(0) / soft_cap).apply(Tanh) * soft_cap)?;
        }
        let mut masked = capped;
        if let Some(mask) = operands.mask {
            masked = self.map_f32(&[masked, mask], (x(0) + x(1)).clamp(limits))?;
        }
        let hidden = self.constant(F32, &[], &[f32::NEG_INFINITY])?;
        let sizes = self.sizes(masked);
        let last = sizes.len() - 1;
        if let Some(shift) = &scoring.causal {
            let indices = [self.iota(&sizes, last - 1)?, self.iota(&sizes, last)?];
            let operands = [
                masked,
                indices[0],
                indices[1],
                self.size_scalar(shift)?,
                hidden,
            ];
            let [score, query, key, shift, hidden] = placeholders();
            masked = self.map_f32(
                &operands,
                key.with(LessEqual, query + shift).select(score, hidden),
            )?;
        }

        let mut weights = self.add(
            Op::Softmax(Softmax::Float { beta: 1.0 }),
            &[masked],
            self.ty(masked),
        )?;
        match scoring.guard {
            Guard::None => {}
            Guard::Nan => weights = self.map_f32(&[weights], x(0).is_number().select(x(0), 0.0))?,
            Guard::Hidden => {
                let greatest = self.extreme(masked, &[last], Max, super::Nan::Kept)?;
                weights = self.map_f32(
                    &[weights, greatest, hidden],
                    x(1).with(Equal, x(2)).select(0.0, x(0)),
                )?;
            }
        }
        let mut order = Vec::from_iter(0..self.shape(operands.values).len());
        order[last - 1..].reverse();
        let columns = self.transpose(operands.values, &order)?;
        let result = self.products_of_rows(weights, columns)?;
        Ok(AttentionSteps {
            products,
            capped,
            masked,
            weights,
            result,
        })
    }

    fn products_of_rows(&mut self, left: Value, right: Value) -> Result<Value> {
        let typed = |sizes| Ok(TensorType::new(F32, sizes));
        self.batch_product([left, right], &typed, ProductOptions::default())
    }

    /// A mask that hides the keys where `is_visible` is 0.
    pub fn hiding_mask(&mut self, is_visible: Value) -> Result<Value> {
        let hidden = self.constant(F32, &[], &[f32::NEG_INFINITY])?;
        self.map_f32(&[is_visible, hidden], x(0).select(0.0, x(1)))
    }

    /// The sum of some masks, if there are any.
    pub fn joined_masks(&mut self, masks: &[Value]) -> Result<Option<Value>> {
        let Some((&first, rest)) = masks.split_first() else {
            return Ok(None);
        };
        let add = |sum, &mask| self.map_f32(&[sum, mask], x(0).with(Add, x(1)));
        rest.iter().try_fold(first, add).map(Some)
    }
}
