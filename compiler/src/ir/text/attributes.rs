//! From an operator's name and the rest of its line to an [`Op`].

use super::syntax::{Cursor, Syntax};
use super::values;
use crate::error::ensure;
use crate::ir::{
    Aggregate, Attention, Body, Bounds, Cell, Conv, Data, ElementType, Epilogue, Expr, Fold,
    Forest, Fourier, Guard, IntegerFourier, IntegerLstm, Loop, Norm, Op, Pool, PoolKind,
    Requantization, Signal, Size, Softmax, Strided, TensorType, Trips, View, WeightScaling, Window,
};
use crate::{Error, Result};

/// The `name=value` pairs and the expression that end a line.
pub(super) struct Attributes<'a, 'c> {
    unread: Vec<Attribute<'a>>,
    /// With a cursor at its opening brace.
    expr: Option<(Cursor<'a>, Expr)>,
    /// Moved to wherever an error is found.
    cursor: &'c mut Cursor<'a>,
}

struct Attribute<'a> {
    name: &'a str,
    at_name: Cursor<'a>,
    at_value: Cursor<'a>,
}

impl<'a, 'c> Attributes<'a, 'c> {
    pub fn scan(cursor: &'c mut Cursor<'a>) -> Result<Self> {
        let mut unread = Vec::new();
        let mut expr = None;
        while !cursor.at_end() {
            let start = *cursor;
            if cursor.sees('{') && expr.is_none() {
                expr = Some((start, cursor.read()?));
                continue;
            }
            let name = cursor.word_as("an attribute", Some)?;
            cursor.expect('=')?;
            unread.push(Attribute {
                name,
                at_name: start,
                at_value: *cursor,
            });
            cursor.skip_value()?;
        }
        Ok(Self {
            unread,
            expr,
            cursor,
        })
    }

    /// Moves the cursor, and returns where it was.
    pub fn point_at(&mut self, place: Cursor<'a>) -> Cursor<'a> {
        std::mem::replace(self.cursor, place)
    }

    pub fn optional<T: Syntax>(&mut self, name: &str) -> Result<Option<T>> {
        self.read_with(name, Cursor::read)
    }

    pub fn required<T: Syntax>(&mut self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| missing(name))
    }

    fn read_with<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut Cursor<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(index) = self.unread.iter().position(|unread| unread.name == name) else {
            return Ok(None);
        };
        let mut value = self.unread.remove(index).at_value;
        read(&mut value)
            .map(Some)
            .inspect_err(|_| *self.cursor = value)
    }

    /// Refuses whatever was not read.
    pub fn finish(self) -> Result<()> {
        if let Some(&Attribute { name, at_name, .. }) = self.unread.first() {
            *self.cursor = at_name;
            return Err(Error::new(format!(
                "the attribute `{name}` is unknown here, or repeated"
            )));
        }
        if let Some((start, _)) = self.expr {
            *self.cursor = start;
            return Err(Error::new("this operator takes no expression"));
        }
        Ok(())
    }

    pub fn op(&mut self, name: &str, operands: &[&TensorType], result: &TensorType) -> Result<Op> {
        Ok(match name {
            "input" => Op::Input,
            "const" => Op::Constant(self.values(result)?),
            "state" if result.is_ranged() => Op::State(self.values(&result.reshaped([]))?),
            "sizes" => Op::Sizes(self.required("values")?),
            "attention" => Op::Attention(self.attention(result)?.into()),
            "norm" => Op::Norm(Norm {
                epsilon: self.required("epsilon")?,
                is_centred: self.optional("centred")?.unwrap_or(true),
            }),
            "block_matmul" => Op::BlockMatMul,
            "state" => Op::State(self.values(result)?),
            "map" => Op::Map(self.expression(name)?),
            "fold" | "scan" => Op::Fold(Fold {
                axis: self.required("axis")?,
                expr: self.expression(name)?,
                scan: name == "scan",
                in_order: self.optional("in_order")?.unwrap_or(false),
            }),
            "concat" => Op::Concat {
                axis: self.required("axis")?,
            },
            "top_k" => Op::TopK,
            "suppress" => Op::Suppress {
                overlap: self.required("overlap")?,
            },
            "trees" => {
                let aggregate = self.optional("aggregate")?.unwrap_or(Aggregate::Sum);
                let forest =
                    Forest::new(self.required("nodes")?, self.required("roots")?, aggregate);
                Op::Trees(forest?.into())
            }
            "fourier" => Op::Fourier(Fourier {
                is_inverse: self.optional("inverse")?.unwrap_or(false),
                is_real: self.optional("real")?.unwrap_or(false),
            }),
            "integer_fourier" => Op::Signal(Signal::Fourier(IntegerFourier {
                is_inverse: self.optional("inverse")?.unwrap_or(false),
            })),
            "filter_bank" => Op::Signal(Signal::FilterBank {
                starts: self.required("starts")?,
                lengths: self.required("lengths")?,
            }),
            "integer_sqrt" => Op::Signal(Signal::SquareRoot),
            "select_boxes" => Op::SelectBoxes,
            "positions" => Op::Positions,
            "measure" => {
                let index: usize = self.required("range")?;
                let range = self
                    .cursor
                    .ranges
                    .get(index)
                    .filter(|range| range.is_measured);
                let missing = || Error::new(format!("there is no measured range {index}"));
                Op::Measure(range.ok_or_else(missing)?.clone())
            }
            "check" => Op::Check,
            "update_slice" => Op::UpdateSlice {
                axis: self.required("axis")?,
            },
            "fail" => Op::Fail {
                reason: self.required("reason")?,
            },
            "rnn_cell" => Op::Cell(Cell::Rnn),
            "gru_cell" => Op::Cell(Cell::Gru),
            "gru_reset" => Op::Cell(Cell::GruReset),
            "gru_update" => Op::Cell(Cell::GruUpdate),
            "lstm_cell" if result.element == ElementType::F32 => Op::Cell(Cell::Lstm {
                clip: self.optional("clip")?.unwrap_or(f32::INFINITY),
            }),
            "lstm_cell" => Op::Cell(Cell::IntegerLstm(self.integer_lstm()?)),
            "svdf_cell" => Op::Cell(Cell::Svdf {
                zero_point: self.optional("zero")?.unwrap_or(0),
            }),
            "reshape" => Op::Reshape,
            "retype" => Op::Retype,
            "view" if !self.cursor.ranges.is_empty() => {
                let view = Strided {
                    strides: self.required("strides")?,
                    offset: self.optional("offset")?.unwrap_or(Size::ZERO),
                };
                view.into_op(result.is_ranged() || operands.iter().any(|ty| ty.is_ranged()))
            }
            "view" => Op::View(View {
                strides: self.required("strides")?,
                offset: self.optional("offset")?.unwrap_or(0),
            }),
            "border" => Op::Border {
                padding: self.required("pad")?,
                zero: self.optional("zero")?.unwrap_or(0),
            },
            "conv" => {
                let [_, weights, ..] = operands else {
                    return Err(Error::new("a convolution needs weights"));
                };
                let [_, rows, columns, _] = weights.dimensions()?;
                Op::Conv(Conv {
                    window: self.window([rows, columns])?,
                    groups: self.optional("groups")?.unwrap_or(1),
                    epilogue: self.epilogue()?,
                })
            }
            "matmul" => Op::MatMul(self.epilogue()?),
            "max_pool" => self.pool(PoolKind::Max)?,
            "average_pool" => self.pool(PoolKind::Average)?,
            "softmax" if result.element.is_byte() => Op::Softmax(Softmax::FixedPoint),
            "softmax" => Op::Softmax(Softmax::Float {
                beta: self.optional("beta")?.unwrap_or(1.0),
            }),
            _ => return Err(Error::new(format!("there is no operator `{name}`"))),
        })
    }

    pub fn counted_loop(&mut self, body: Body) -> Result<Loop> {
        Ok(Loop {
            trips: Trips::Counted {
                count: self.required("count")?,
                is_reversed: self.optional("reversed")?.unwrap_or(false),
            },
            carried: self.optional("carried")?.unwrap_or(0),
            scanned: self.optional("scanned")?.unwrap_or(0),
            body,
        })
    }

    fn attention(&mut self, result: &TensorType) -> Result<Attention> {
        let query_axis: usize = self.required("query_axis")?;
        let mut batch = result.sizes();
        let value_depth = batch.pop().map_or(0, |size| size.extent());
        ensure!(
            query_axis < batch.len(),
            "{result} has no queries along axis {query_axis}"
        );
        let strides: Vec<Vec<Size>> = self.required("strides")?;
        let offsets = self
            .optional("offsets")?
            .unwrap_or(vec![Size::ZERO; strides.len()]);
        ensure!(
            offsets.len() == strides.len(),
            "it needs as many offsets as lists of strides"
        );
        let reads = offsets.into_iter().zip(strides);
        Ok(Attention {
            queries: batch.remove(query_axis),
            batch,
            keys: self.required("keys")?,
            depth: self.required("depth")?,
            value_depth,
            reads: reads
                .map(|(offset, strides)| Strided { offset, strides })
                .collect(),
            query_axis,
            scale: self.optional("scale")?.unwrap_or(1.0),
            causal: self.optional("causal")?,
            saturates: self.optional("saturates")?.unwrap_or(false),
            guard: self.optional("guard")?.unwrap_or(Guard::None),
        })
    }

    fn integer_lstm(&mut self) -> Result<IntegerLstm> {
        let [to_cell, to_hidden] = self.required("multipliers")?;
        Ok(IntegerLstm {
            cell_power: self.required("power")?,
            clip: self.optional("clip")?.unwrap_or(0),
            to_cell,
            to_hidden,
            hidden_zero: self.optional("zero")?.unwrap_or(0),
        })
    }

    fn values(&mut self, ty: &TensorType) -> Result<Data> {
        self.read_with("values", |cursor| values::read(cursor, ty))?
            .ok_or_else(|| missing("values"))
    }

    fn expression(&mut self, name: &str) -> Result<Expr> {
        match self.expr.take() {
            Some((_, expr)) => Ok(expr),
            None => Err(Error::new(format!(
                "a {name} needs an expression in braces"
            ))),
        }
    }

    fn window(&mut self, size: [usize; 2]) -> Result<Window> {
        Ok(Window {
            size,
            stride: self.optional("stride")?.unwrap_or([1, 1]),
            dilation: self.optional("dilation")?.unwrap_or([1, 1]),
            padding: self.optional("pad")?.unwrap_or_default(),
        })
    }

    fn clamp(&mut self) -> Result<Bounds> {
        Ok(self.optional("clamp")?.unwrap_or(Bounds::NONE))
    }

    fn pool(&mut self, kind: PoolKind) -> Result<Op> {
        let size = self.required("window")?;
        let keeps_nan = kind == PoolKind::Max && self.optional("keeps_nan")?.unwrap_or(false);
        Ok(Op::Pool(Pool {
            kind,
            window: self.window(size)?,
            clamp: self.clamp()?,
            keeps_nan,
        }))
    }

    fn epilogue(&mut self) -> Result<Epilogue> {
        let requantization = match self.optional("multipliers")? {
            Some(multipliers) => {
                let [input_zero, weight_zero, output_zero] = self.required("zero_points")?;
                Some(Requantization {
                    input_zero,
                    weight_zero,
                    output_zero,
                    multipliers,
                })
            }
            None => None,
        };
        let weight_scaling = match self.optional("scales")? {
            Some(scales) => Some(WeightScaling {
                scales,
                zero_points: self.required("zero_points")?,
            }),
            None => None,
        };
        Ok(Epilogue {
            requantization,
            weight_scaling,
            clamp: self.clamp()?,
            residual: self.expr.take().map(|(_, expr)| expr),
        })
    }
}

fn missing(name: &str) -> Error {
    Error::new(format!("the attribute `{name}` is missing"))
}
