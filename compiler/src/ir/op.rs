//! The operator families. Images are `[batch, height, width, channels]`, and pairs are vertical,
//! then horizontal.

use std::sync::Arc;

use super::BinaryOp::{Add, Max, Min, Mul};
use super::{
    Attention, Body, Bounds, Cell, Data, Expr, Forest, Fourier, Loop, Multiplier, Range, Signal,
    Size, Strided, Trips,
};
use crate::Result;
use crate::error::ensure;
use crate::extension::Call;

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// What the caller passes in.
    Input,
    /// Hands its operand to the caller, and has no result.
    Output,
    /// What the last run stored, or at first this data. A ranged state has the data of one element.
    State(Data),
    /// Keeps its operand for the next run, and has no result. The nth store is for the nth state.
    Store,
    Constant(Data),
    /// Integers that follow from a run's sizes.
    Sizes(Vec<Size>),
    /// An expression over operands that broadcast to the result's shape. An integer result
    /// saturates to the result's type.
    Map(Expr),
    /// The same bytes in another shape.
    Reshape,
    /// The same bytes as an extension's type, or as 32 or 64 bits of the other signedness.
    Retype,
    View(View),
    /// A view of which something depends on a run's sizes.
    RangedView(Strided),
    /// A part whose dimensions before `axis` are all 1 is repeated along them.
    Concat {
        axis: usize,
    },
    /// Surrounds each image with zeros: 0.0, or the integer given.
    Border {
        padding: Padding,
        zero: i32,
    },
    /// Operands: images, weights `[outputs, height, width, channels / groups]`, a bias `[outputs]`
    /// and any residual.
    Conv(Conv),
    /// Operands: rows of `depth` in any shape, weights `[outputs, depth]`, a bias `[outputs]` and
    /// any residual. The result is rows of `outputs` in any shape that ends in `outputs`.
    ///
    /// A *batched* product has weights `[batches, outputs, depth]`. Its rows fall into `batches`
    /// consecutive groups of equal size, and each group has its own matrix of weights. The bias
    /// and the epilogue serve all of them.
    MatMul(Epilogue),
    /// A product of floats with 4-bit weights, which have a scale for each `block` inputs. Operands:
    /// rows of `depth`, `u8` weights `[outputs, blocks, block / 2]` with the low half of each byte
    /// first, scales `[outputs, blocks]`, zero points of that shape or one for all, and a bias
    /// `[outputs]`. The last block may reach past the depth.
    BlockMatMul,
    Attention(Box<Attention>),
    Norm(Norm),
    Pool(Pool),
    /// Along the last axis.
    Softmax(Softmax),
    Fold(Fold),
    /// The indices of the greatest elements of each row, greatest first. Of equal ones the earlier
    /// comes first, and NaN is above every number.
    TopK,
    /// Non-maximum suppression. Operands: boxes `[count, 4]` as top, left, bottom and right, and
    /// rows of their indices. A row of the result has the first of those whose intersection over
    /// union with none before it is above `overlap`, and then -1. Other indices are passed over.
    Suppress {
        overlap: f32,
    },
    /// From `[rows, features]` to `[rows, targets]`.
    Trees(Arc<Forest>),
    Fourier(Fourier),
    Signal(Signal),
    /// Non-maximum suppression for each class of each image. Operands: boxes `[images, count, 4]` as
    /// top, left, bottom and right, scores `[images, classes, count]`, the most boxes to keep as one
    /// `i32`, the greatest overlap, and perhaps a number that a score has to be above. A row of the
    /// result `[images, classes, kept]` is that of an [`Op::Suppress`] of the boxes whose scores are
    /// numbers, best first.
    SelectBoxes,
    /// The `i32` positions of the first elements of a row of `u8` that are not 0, and then zeros.
    Positions,
    /// Its operand, one `i32`, which becomes the size of a measured range. The run fails if that is
    /// outside the range.
    Measure(Arc<Range>),
    /// Its `i32` operand. The run fails if an element is negative, which marks an index out of
    /// range.
    Check,
    /// Operands: a tensor, a part that differs from it only along `axis`, and one `i32`. The result
    /// is the tensor with the part at that index, which is clamped so that the part fits.
    UpdateSlice {
        axis: usize,
    },
    Cell(Cell),
    Loop(Loop),
    /// Operands: a `u8` condition, and the inputs of both bodies. The results are the outputs of
    /// the first body unless the condition is 0, and else those of the second. Only that one runs.
    If([Body; 2]),
    /// Ends the run in an error. It stands for the results of a branch that cannot be computed.
    Fail {
        reason: String,
    },
    Extension(Call),
}

impl Op {
    /// As the text form spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Input => "input",
            Self::Output => "output",
            Self::State(_) => "state",
            Self::Store => "store",
            Self::Concat { .. } => "concat",
            Self::Fold(Fold { scan: false, .. }) => "fold",
            Self::Fold(Fold { scan: true, .. }) => "scan",
            Self::TopK => "top_k",
            Self::Suppress { .. } => "suppress",
            Self::Trees(_) => "trees",
            Self::Fourier(_) => "fourier",
            Self::Signal(signal) => signal.name(),
            Self::SelectBoxes => "select_boxes",
            Self::Positions => "positions",
            Self::Measure(_) => "measure",
            Self::Check => "check",
            Self::UpdateSlice { .. } => "update_slice",
            Self::Cell(cell) => cell.name(),
            Self::Loop(Loop {
                trips: Trips::While,
                ..
            }) => "while",
            Self::Loop(_) => "loop",
            Self::If(_) => "if",
            Self::Fail { .. } => "fail",
            Self::Constant(_) => "const",
            Self::Map(_) => "map",
            Self::Reshape => "reshape",
            Self::Retype => "retype",
            Self::Extension(_) => "extension",
            Self::View(_) | Self::RangedView(_) => "view",
            Self::Sizes(_) => "sizes",
            Self::BlockMatMul => "block_matmul",
            Self::Attention(_) => "attention",
            Self::Norm(_) => "norm",
            Self::Border { .. } => "border",
            Self::Conv(_) => "conv",
            Self::MatMul(_) => "matmul",
            Self::Pool(Pool {
                kind: PoolKind::Max,
                ..
            }) => "max_pool",
            Self::Pool(Pool {
                kind: PoolKind::Average,
                ..
            }) => "average_pool",
            Self::Softmax(_) => "softmax",
        }
    }

    /// Whether its result is its operand's bytes, where they are.
    pub fn is_alias(&self) -> bool {
        matches!(self, Self::Reshape | Self::Retype)
    }

    /// Whether it computes something at run time.
    pub fn is_step(&self) -> bool {
        !(self.is_source()
            || self.is_sink()
            || self.is_alias()
            || matches!(self, Self::Constant(_)))
    }

    /// Whether its result is there when a run starts.
    pub fn is_source(&self) -> bool {
        matches!(self, Self::Input | Self::State(_))
    }

    /// Whether its operand has to be there when a run ends.
    pub fn is_sink(&self) -> bool {
        matches!(self, Self::Output | Self::Store)
    }

    /// Whether it can fail at run time.
    pub fn can_fail(&self) -> bool {
        match self {
            Self::Extension(_) | Self::Check | Self::Measure(_) | Self::Fail { .. } => true,
            Self::Loop(repeated) if repeated.trips == Trips::While => true,
            _ => self.bodies().iter().any(|body| body.0.can_fail()),
        }
    }

    pub fn bodies(&self) -> &[Body] {
        match self {
            Self::Loop(repeated) => std::slice::from_ref(&repeated.body),
            Self::If(bodies) => bodies,
            _ => &[],
        }
    }

    pub fn bodies_mut(&mut self) -> &mut [Body] {
        match self {
            Self::Loop(repeated) => std::slice::from_mut(&mut repeated.body),
            Self::If(bodies) => bodies,
            _ => &mut [],
        }
    }

    /// The expression, if it is a map.
    pub fn as_map(&self) -> Option<&Expr> {
        match self {
            Self::Map(expr) => Some(expr),
            _ => None,
        }
    }

    pub fn epilogue(&self) -> Option<&Epilogue> {
        match self {
            Self::Conv(Conv { epilogue, .. }) | Self::MatMul(epilogue) => Some(epilogue),
            _ => None,
        }
    }

    pub fn epilogue_mut(&mut self) -> Option<&mut Epilogue> {
        match self {
            Self::Conv(Conv { epilogue, .. }) | Self::MatMul(epilogue) => Some(epilogue),
            _ => None,
        }
    }

    /// The same operator with a clamp of its result, if it can take one.
    pub fn clamped(&self, bounds: Bounds) -> Option<Self> {
        let mut op = self.clone();
        match &mut op {
            Self::Map(expr) => *expr = expr.clone().clamp(bounds),
            Self::Pool(pool) => pool.clamp = pool.clamp.then(bounds),
            layer => {
                let epilogue = layer
                    .epilogue_mut()
                    .filter(|epilogue| epilogue.residual.is_none())?;
                epilogue.clamp = epilogue.clamp.then(bounds);
            }
        }
        Some(op)
    }
}

/// A copy whose element at `index` is the operand's element number `offset + index . strides`.
/// That covers transposing, slicing, reversing and repeating.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub offset: usize,
    pub strides: Vec<isize>,
}

/// Combines the elements along an axis in order, starting from the first. Only the result
/// saturates. A sum of floats stands for the exact sum, so a back end may add in any order that
/// comes near it, unless it is `in_order`.
#[derive(Clone, Debug, PartialEq)]
pub struct Fold {
    pub axis: usize,
    /// Of the result so far, `x0`, and the next element, `x1`.
    pub expr: Expr,
    /// Whether to keep each result so far. Otherwise the axis becomes 1.
    pub scan: bool,
    /// Whether a sum of floats is rounded after each element, in order, to match a runtime's own
    /// rounding.
    pub in_order: bool,
}

impl Fold {
    /// Whether a back end may combine the elements in any order.
    pub fn is_commutative(&self) -> bool {
        let so_far = || Expr::Operand(0);
        let next = || Expr::Operand(1);
        let plain = [Add, Mul, Min, Max].map(|op| so_far().with(op, next()));
        let keeping = [Min, Max].map(|op| so_far().keeping_nan(op, next()));
        let skipping = [Min, Max].map(|op| so_far().skipping_nan(op, next()));
        let is_known = plain
            .iter()
            .chain(&keeping)
            .chain(&skipping)
            .any(|known| *known == self.expr);
        is_known && !self.scan && !self.in_order
    }

    /// Whether it adds the elements up.
    pub fn is_sum(&self) -> bool {
        let [a, b] = [0, 1].map(Expr::Operand);
        self.expr == a.clone() + b.clone() || self.expr == b + a
    }

    /// Whether it stands for the exact sum, if its elements are floats.
    pub fn is_exact_sum(&self) -> bool {
        self.is_sum() && !self.in_order
    }
}

/// Divides each row of floats by the root of its mean square plus `epsilon`. Operands: the rows, and
/// a factor and an offset for each element of a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    /// Whether the row's mean is subtracted first.
    pub is_centred: bool,
    pub epsilon: f32,
}

impl Norm {
    /// What it subtracts from a row, and what it then divides by.
    pub fn mean_and_deviation<T: Copy + Into<f64>>(self, row: &[T]) -> [f64; 2] {
        let elements = || row.iter().map(|&element| element.into());
        let len = row.len() as f64;
        let mean = if self.is_centred {
            elements().sum::<f64>() / len
        } else {
            0.0
        };
        let squares: f64 = elements().map(|element| (element - mean).powi(2)).sum();
        [mean, (squares / len + f64::from(self.epsilon)).sqrt()]
    }
}

/// Rows above and below, then columns left and right.
pub type Padding = [[usize; 2]; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub size: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    pub padding: Padding,
}

impl Window {
    /// Keeps products of these numbers far from overflow.
    const MAX_EXTENT: usize = 1 << 30;

    pub const POINTWISE: Self = Self {
        size: [1; 2],
        stride: [1; 2],
        dilation: [1; 2],
        padding: [[0; 2]; 2],
    };

    /// Whether it is 1x1, with stride 1 and no padding.
    pub fn is_pointwise(&self) -> bool {
        Self {
            dilation: [1; 2],
            ..*self
        } == Self::POINTWISE
    }

    /// How many rows (axis 0) or columns (axis 1) lie between the first tap and the last,
    /// inclusive.
    pub fn span(&self, axis: usize) -> usize {
        self.size[axis]
            .saturating_sub(1)
            .saturating_mul(self.dilation[axis])
            .saturating_add(1)
    }

    /// Refuses numbers that are 0 where they must not be, or so large that arithmetic could overflow.
    pub(crate) fn check(&self) -> Result<()> {
        for (what, pair) in [
            ("size", self.size),
            ("stride", self.stride),
            ("dilation", self.dilation),
        ] {
            ensure!(
                pair.iter().all(|n| (1..=Self::MAX_EXTENT).contains(n)),
                "the window's {what} cannot be {pair:?}"
            );
        }
        ensure!(
            self.padding
                .as_flattened()
                .iter()
                .all(|&n| n <= Self::MAX_EXTENT),
            "the padding is past 2^30"
        );
        Ok(())
    }

    /// The height and width of the result, for an image of this height and width.
    pub fn positions(&self, image: [usize; 2]) -> Result<[usize; 2]> {
        self.check()?;
        let padded = [0, 1].map(|axis| image[axis] + self.padding[axis][0] + self.padding[axis][1]);
        let span = [self.span(0), self.span(1)];
        ensure!(
            span[0] <= padded[0] && span[1] <= padded[1],
            "a window of {span:?} does not fit into {padded:?}"
        );
        Ok([0, 1].map(|axis| (padded[axis] - span[axis]) / self.stride[axis] + 1))
    }

    /// How far the last window reaches past an image of this size, if one starts at every stride. It
    /// is negative if the window ends inside.
    pub(crate) fn overhang(&self, axis: usize, size: &Size) -> Size {
        let stride = self.stride[axis].max(1) as i64;
        let last_start = (size - 1).div_floor(stride) * stride;
        last_start + self.span(axis) - size
    }

    /// One of the [positions](Self::positions) in a run. It is below 1 if the window does not fit.
    pub fn positions_along(&self, axis: usize, size: &Size) -> Size {
        let [before, after] = self.padding[axis];
        (size + before + after - self.span(axis)).div_floor(self.stride[axis] as i64) + 1
    }
}

/// Padding reads as the input's zero point.
#[derive(Clone, Debug, PartialEq)]
pub struct Conv {
    pub window: Window,
    /// The input and the output channels each fall into this many consecutive groups. An output
    /// reads only the inputs of its own group.
    pub groups: usize,
    pub epilogue: Epilogue,
}

/// What becomes of a sum of products plus its bias, in this order.
#[derive(Clone, Debug, PartialEq)]
pub struct Epilogue {
    /// Present exactly if the layer is 8-bit. Its result saturates to the result's type. A *wide*
    /// layer, whose input is `i16` or which has bytes and none of this, has no epilogue at all: its
    /// result is the `i32` or `i64` sum.
    pub requantization: Option<Requantization>,
    /// Present exactly if a layer of floats has `i8` weights. Such a layer has no groups and no
    /// batches.
    pub weight_scaling: Option<WeightScaling>,
    pub clamp: Bounds,
    /// An [`Addition`](crate::formulas::Addition) of the result so far, `x0`, and the fourth
    /// operand, `x1`.
    pub residual: Option<Expr>,
}

impl Epilogue {
    pub const NONE: Self = Self {
        requantization: None,
        weight_scaling: None,
        clamp: Bounds::NONE,
        residual: None,
    };

    /// The input's zero point, which padding reads as.
    pub fn input_zero(&self) -> i32 {
        self.requantization
            .as_ref()
            .map_or(0, |requantization| requantization.input_zero)
    }
}

/// For each output channel, what makes floats of its weights: `(weight - zero_point) * scale`.
#[derive(Clone, Debug, PartialEq)]
pub struct WeightScaling {
    pub scales: Vec<f32>,
    pub zero_points: Vec<i32>,
}

impl WeightScaling {
    /// No zero point has a larger magnitude, so an `f32` holds each difference exactly.
    pub const MAX_ZERO_POINT: u32 = 1 << 16;

    pub fn is_symmetric(&self) -> bool {
        self.zero_points.iter().all(|&zero| zero == 0)
    }

    pub fn real(&self, channel: usize, weight: i8) -> f32 {
        (i32::from(weight) - self.zero_points[channel]) as f32 * self.scales[channel]
    }
}

/// `rescale(bias + sum (input - input_zero) * (weight - weight_zero)) + output_zero`, where the sum
/// wraps.
#[derive(Clone, Debug, PartialEq)]
pub struct Requantization {
    pub input_zero: i32,
    pub weight_zero: i32,
    pub output_zero: i32,
    /// One for all output channels, or one for each.
    pub multipliers: Vec<Multiplier>,
}

impl Requantization {
    pub fn multiplier(&self, channel: usize) -> Multiplier {
        match self.multipliers[..] {
            [only] => only,
            _ => self.multipliers[channel],
        }
    }
}

/// Padding counts for nothing, not even in an average's divisor.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub kind: PoolKind,
    pub window: Window,
    pub clamp: Bounds,
    /// Whether the maximum of floats is NaN if one of them is. Otherwise it passes over those.
    pub keeps_nan: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolKind {
    Max,
    /// Of integers, with ties away from zero.
    Average,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Softmax {
    /// Of `beta * x`.
    Float { beta: f32 },
    /// TFLite's, from `i8` to `i8` in steps of 1/256 from -128. The second operand is an
    /// [`exponential_table`](crate::formulas::exponential_table).
    FixedPoint,
}
