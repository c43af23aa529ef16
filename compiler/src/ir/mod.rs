//! The graph: typed values with bounded shapes, and a closed set of operator families.
//!
//! It is neutral between file formats. Importers resolve padding modes and quantization, so an
//! operator states its arithmetic in full, and a type's scale is only there for people to read.

mod attention;
mod cell;
mod control;
mod data;
mod element;
mod expr;
pub mod float16;
mod forest;
mod fourier;
mod function;
mod graph;
mod inline;
mod labels;
mod linear_layer;
mod measured;
mod multiplier;
mod op;
pub(crate) mod open_bodies;
mod open_dimensions;
mod order;
mod ranges;
mod shape;
mod signal;
mod size;
mod strided;
mod text;
mod types;
mod verify;

pub use attention::{Attention, Guard};
pub use cell::{Cell, IntegerLstm};
pub use control::{Body, Loop, LoopPorts, Trips};
pub use data::Data;
pub use element::ElementType;
pub use expr::{Bounds, Domain, Expr, Scalar};
pub use forest::{Aggregate, Forest, Split, TreeNode, Vote};
pub use fourier::Fourier;
pub use function::{BinaryOp, UnaryOp};
pub use graph::{Graph, Node, NodeId, Value};
pub use labels::Labels;
pub use linear_layer::{LayerOperands, LinearLayer};
pub use multiplier::Multiplier;
pub use op::{
    Conv, Epilogue, Fold, Norm, Op, Padding, Pool, PoolKind, Requantization, Softmax, View,
    WeightScaling, Window,
};
pub use open_dimensions::{FileInput, OpenDimension};
pub use order::depth_first_schedule;
pub use ranges::{Range, RangeSet, Requirement};
pub use shape::{Shape, broadcast_sizes};
pub use signal::{IntegerFourier, Signal};
pub use size::Size;
pub use strided::{Obstacle, Strided};
pub(crate) use text::parse_file;
pub use text::{Detail, MAGIC, VERSION, parse, print};
pub use types::{
    MAX_NESTING, MAX_RANK, MAX_TENSOR_BYTES, Quantization, TensorType, broadcast, dense_strides,
    signed_strides,
};
pub(crate) use verify::{check_at_greatest, result_sizes};
pub use verify::{check_node, verify};
