//! Has a gather read its table of constant rows in the form that takes the least room.
//!
//! A table that a product multiplies by too, as a tied embedding is, gets the order of that
//! product's panels. The pool of weights then finds the same bytes twice, and stores them once.
//! Integers of 4 bits become nibbles, as they do in panels.

use std::collections::HashMap;

use nnbake_compiler::ir::BinaryOp::{And, ShiftLeft, ShiftRight};
use nnbake_compiler::ir::ElementType::{F16, F32, I8, I32};
use nnbake_compiler::ir::{
    Bounds, Data, ElementType, Expr, Graph, LinearLayer, NodeId, Op, TensorType, float16,
};
use nnbake_compiler::passes::{Patch, rewrite};
use nnbake_runtime::simd::LANES;

use crate::kernels::vector::narrow::{are_nibbles, pack_nibbles};

/// A smaller table saves next to nothing, and its product may not use plain panels.
const MIN_ROWS: usize = 4 * LANES;

/// How a table's elements are stored: `[panel][tap][lane][group]`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Order {
    rows: usize,
    columns: usize,
    /// The rows of a panel. With 1, the order is row-major.
    lanes: usize,
    /// The elements of a row that stay together.
    group: usize,
    has_nibbles: bool,
}

/// The order of the panels of each product's weights, by their bytes.
type Products = Vec<(Data, ElementType, Order)>;

pub(super) fn repack_tables(graph: &mut Graph) {
    let layers = graph.node_ids().filter_map(|id| graph.linear_layer(id));
    let products: Products = layers.filter_map(|layer| product(&layer)).collect();
    rewrite(graph, |graph, id| {
        narrow_like_its_product(graph, id, &products)
    });
    let mut packed = HashMap::new();
    rewrite(graph, |graph, id| {
        let (operand, table, order) = gathered_table(graph, id, &products)?;
        let mut operands = graph.operands(id);
        let element = graph.ty(operands[operand]).element;
        let rank = graph.ty(operands[operand]).shape.len();
        let data: &Data = packed
            .entry((operands[operand], order))
            .or_insert_with(|| order.pack(&table, element.size()));

        // It keeps its rank, which may decide that of the result.
        let mut shape = vec![1; rank];
        shape[0] = data.bytes().len() / element.size();
        let ty = TensorType::new(element, shape);
        operands[operand] = graph.add_constant_before(id, data.clone(), ty);
        let offsets: Vec<_> = (0..order.columns)
            .map(|column| order.column_offset(column) as i32)
            .collect();
        let ty = TensorType::new(I32, [order.columns]);
        let column_offset = Expr::Operand(operands.len());
        operands.push(graph.add_constant_before(id, Data::new(&offsets), ty));

        let expr = graph.node(id).op.as_map()?.rebuilt(&|part| match part {
            Expr::Pick {
                operand: picked,
                index,
                ..
            } if picked == operand => {
                order.element(operand, order.row_offset(*index) + column_offset.clone())
            }
            other => other,
        });
        Some(Patch {
            op: Op::Map(expr),
            operands,
        })
    });
}

/// Gives a map the `f16` weights of a product in place of its table, if they are the same numbers.
fn narrow_like_its_product(graph: &mut Graph, id: NodeId, products: &Products) -> Option<Patch> {
    graph.node(id).op.as_map()?;
    let mut operands = graph.operands(id);
    let (operand, narrowed) = operands.iter().enumerate().find_map(|(operand, &value)| {
        let table = graph
            .constant(value)
            .filter(|_| graph.ty(value).element == F32)?;
        let is_same = |(weights, element, order): &&(Data, ElementType, Order)| {
            let widened = || {
                weights
                    .elements::<u16>()
                    .iter()
                    .map(|&bits| float16::widen(bits).to_bits())
            };
            *element == F16
                && order.rows * order.columns == graph.ty(value).count()
                && widened().eq(table.elements::<u32>().iter().copied())
        };
        Some((operand, products.iter().find(is_same)?.0.clone()))
    })?;
    let ty = TensorType::new(F16, graph.ty(operands[operand]).sizes());
    operands[operand] = graph.add_constant_before(id, narrowed, ty);
    Some(Patch {
        op: graph.node(id).op.clone(),
        operands,
    })
}

fn product(layer: &LinearLayer<'_>) -> Option<(Data, ElementType, Order)> {
    let (weights, _) = layer.parameters()?;
    let element = layer.element(layer.weights);
    if layer.conv.is_some() || layer.is_batched() || layer.outputs() < MIN_ROWS {
        return None;
    }
    // A tap is a word of the input.
    let group = size_of::<u32>() / layer.element(layer.input).size();
    let order = Order {
        rows: layer.outputs(),
        columns: layer.depth(),
        lanes: LANES,
        group,
        has_nibbles: false,
    };
    Some((weights.clone(), element, order))
}

/// The operand of a map that is a table to repack, with its data and its new order.
fn gathered_table(graph: &Graph, id: NodeId, products: &Products) -> Option<(usize, Data, Order)> {
    let expr = graph.node(id).op.as_map()?;
    let mut operands = graph.operands(id).into_iter().enumerate();
    operands.find_map(|(operand, value)| {
        let table = graph.constant(value)?;
        let ty = graph.ty(value);
        let &[.., rows, columns] = &ty.shape[..] else {
            return None;
        };
        let picks_rows = expr.readings(operand) == [Some(ty.shape.len() - 2)];
        if !picks_rows || rows * columns != ty.count() || rows < MIN_ROWS {
            return None;
        }
        let is_tied = |(weights, element, order): &&(Data, ElementType, Order)| {
            (*element, order.rows, order.columns) == (ty.element, rows, columns) && weights == table
        };
        let row_major = Order {
            rows,
            columns,
            lanes: 1,
            group: 2,
            has_nibbles: false,
        };
        let tied = products.iter().find(is_tied).map(|&(_, _, order)| order);
        let has_nibbles = ty.element == I8 && are_nibbles(table);
        let order = tied.or(has_nibbles.then_some(row_major))?;
        Some((
            operand,
            table.clone(),
            Order {
                has_nibbles,
                ..order
            },
        ))
    })
}

impl Order {
    fn panel_len(self) -> usize {
        self.lanes * self.columns.next_multiple_of(self.group)
    }

    fn column_offset(self, column: usize) -> usize {
        column / self.group * self.lanes * self.group + column % self.group
    }

    /// A row is clamped to the table, as any picked index is.
    fn row_offset(self, row: Expr) -> Expr {
        let row = row.clamp(Bounds::from(0..=self.rows as i32 - 1));
        let panel = row.clone().with(ShiftRight, self.lanes.ilog2() as i32);
        let lane = row.with(And, self.lanes as i32 - 1);
        panel * self.panel_len() as i32 + lane * self.group as i32
    }

    /// The element at an offset of the packed table, which is the map's `operand`.
    fn element(self, operand: usize, offset: Expr) -> Expr {
        if !self.has_nibbles {
            return Expr::pick(operand, 0, offset);
        }
        let both = Expr::pick(operand, 0, offset.clone().with(ShiftRight, 1));
        // Moving the nibble to the top and back extends its sign.
        let to_top = Expr::from(28) - offset.with(And, 1) * 4;
        both.with(ShiftLeft, to_top).with(ShiftRight, 28)
    }

    /// `size` is that of an element.
    fn pack(self, table: &Data, size: usize) -> Data {
        let mut bytes = vec![0; self.rows.div_ceil(self.lanes) * self.panel_len() * size];
        let group_bytes = self.group * size;
        for (row, elements) in table.bytes().chunks(self.columns * size).enumerate() {
            let mut start =
                (row / self.lanes * self.panel_len() + row % self.lanes * self.group) * size;
            for group in elements.chunks(group_bytes) {
                bytes[start..start + group.len()].copy_from_slice(group);
                start += self.lanes * group_bytes;
            }
        }
        if self.has_nibbles {
            bytes = pack_nibbles(&bytes);
        }
        Data::new(&bytes)
    }
}
