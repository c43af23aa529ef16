//! Decides which wide layers multiply bytes, and which `i16`.
//!
//! An input that is quantized at run time comes as `i16`: bytes less their zero point. But
//! `sum((byte - zero) * weight) = sum(byte * weight) - zero * sum(weight)`, and the map that follows
//! the layer takes the second term off at almost no cost.

use std::collections::HashMap;

use nnbake_compiler::formulas::flip_sign;
use nnbake_compiler::ir::ElementType::{self, I8, I16, I32, U8};
use nnbake_compiler::ir::{BinaryOp, Data, Expr, Graph, NodeId, Op, TensorType, UnaryOp, Value};
use nnbake_compiler::passes::{Patch, rewrite};

use crate::kernels::vector::byte_sums;
use crate::kernels::vector::narrow::are_nibbles;

/// Up to here neither term overflows.
const MAX_DEPTH: usize = 1 << 14;

/// Gives each wide layer over bytes an `i16` input, unless a kernel takes it with these `bytes`.
pub(super) fn widen_inputs(graph: &mut Graph, bytes: Option<ElementType>) {
    rewrite(graph, |graph, id| {
        let layer = graph.linear_layer(id)?;
        let input = graph.ty(layer.input);
        let has_kernel = Some(input.element) == bytes && byte_sums::suits(&layer);
        if !layer.is_wide() || !input.element.is_byte() || has_kernel {
            return None;
        }
        let op = layer.op().clone();
        let mut operands = layer.operands();
        let widened = TensorType::new(I16, input.sizes());
        operands.input =
            graph.add_before(id, Op::Map(Expr::Operand(0)), &[operands.input], widened);
        Some(Patch::layer(op, operands))
    });
}

/// Has the products of inputs with a run-time zero point multiply `bytes`.
pub fn multiply_bytes(graph: &mut Graph, bytes: ElementType) {
    // The bytes behind each `i16` input, which several layers may share.
    let mut known = HashMap::new();
    rewrite(graph, |graph, id| {
        let layer = graph.linear_layer(id).filter(byte_sums::suits)?;
        let (weights, biases) = layer.parameters()?;
        let has_bias = biases.bytes().iter().any(|&byte| byte != 0);
        // The kernel for `i16` keeps nibbles in half the room.
        if has_bias || layer.depth() > MAX_DEPTH || are_nibbles(weights) {
            return None;
        }
        let centred = graph.origin(layer.input);
        let difference = Difference::read(graph, centred)?;
        let weight_sums = row_sums(weights, layer.depth());
        let op = layer.op().clone();
        let mut operands = layer.operands();
        let input_type = TensorType::new(bytes, graph.ty(layer.input).sizes());
        let sums_type = graph.ty(layer.result()).clone();

        let stored = *known
            .entry(centred)
            .or_insert_with(|| difference.add_bytes(graph, id, bytes));
        operands.input = reshaped(graph, id, stored, input_type);
        let sums = graph.add_before(id, op, &operands.to_vec(), sums_type);
        let ty = TensorType::new(I32, [weight_sums.len()]);
        let weight_sums = graph.add_constant_before(id, Data::new(&weight_sums), ty);
        let scalar = TensorType::new(difference.ty.element, []);
        let stored_zero = reshaped(graph, id, difference.zero_point, scalar);
        let x = Expr::Operand;
        let zero_point = if difference.ty.element == bytes {
            x(1)
        } else {
            flip_sign(bytes).renumbered(&|_| 1)
        };
        Some(Patch {
            op: Op::Map(x(0) - zero_point * x(2)),
            operands: vec![sums, stored_zero, weight_sums],
        })
    });
}

fn reshaped(graph: &mut Graph, reader: NodeId, value: Value, ty: TensorType) -> Value {
    if graph.ty(value).has_shape_of(&ty) {
        return value;
    }
    graph.add_before(reader, Op::Reshape, &[value], ty)
}

/// A map of bytes less one zero point of their type.
struct Difference {
    /// What gives the bytes once it is stored, with its `operands`.
    bytes: Expr,
    operands: Vec<Value>,
    /// Of the bytes.
    ty: TensorType,
    zero_point: Value,
}

impl Difference {
    fn read(graph: &Graph, value: Value) -> Option<Self> {
        let Expr::Binary(BinaryOp::Sub, minuend, subtrahend) =
            graph.node(value.node).op.as_map()?
        else {
            return None;
        };
        let operands = graph.operands(value.node);
        let Expr::Operand(position) = **subtrahend else {
            return None;
        };
        let zero_point = operands[position];
        let element = graph.ty(zero_point).element;
        let is_one_byte = matches!(element, I8 | U8) && graph.ty(zero_point).count() == 1;
        if !is_one_byte || graph.ty(value).element != I16 {
            return None;
        }
        let bytes = match &**minuend {
            Expr::Operand(position) if graph.ty(operands[*position]).element == element => minuend,
            // This is what fusing has made of the map that stored them.
            Expr::Unary(UnaryOp::Clamp(bounds), inner) if *bounds == element.range().into() => {
                inner
            }
            _ => return None,
        };

        // The operands that it reads, in the order of their first readings.
        let mut read = Vec::new();
        bytes.visit(&mut |part| {
            if let Expr::Operand(operand) | Expr::Pick { operand, .. } = part
                && !read.contains(operand)
            {
                read.push(*operand);
            }
        });
        let new_position = |old| read.iter().take_while(|&&other| other != old).count();
        // The zero point may be all that gives the result its rank.
        let has_whole_shape = |&old: &usize| {
            bytes.picked_axis(old).is_none()
                && graph.ty(operands[old]).has_shape_of(graph.ty(value))
        };
        read.iter().any(has_whole_shape).then(|| Self {
            bytes: bytes.renumbered(&new_position),
            operands: read.iter().map(|&old| operands[old]).collect(),
            ty: TensorType::new(element, graph.ty(value).sizes()),
            zero_point,
        })
    }

    /// The bytes as `element`, for the node `reader`.
    fn add_bytes(&self, graph: &mut Graph, reader: NodeId, element: ElementType) -> Value {
        let is_stored =
            self.bytes == Expr::Operand(0) && graph.ty(self.operands[0]).element == self.ty.element;
        let stored = if is_stored {
            self.operands[0]
        } else {
            graph.add_before(
                reader,
                Op::Map(self.bytes.clone()),
                &self.operands,
                self.ty.clone(),
            )
        };
        if self.ty.element == element {
            return stored;
        }
        let flipped = TensorType::new(element, self.ty.sizes());
        graph.add_before(reader, Op::Map(flip_sign(element)), &[stored], flipped)
    }
}

/// The loop is plain, since it sees every weight and macros are not optimized.
fn row_sums(weights: &Data, depth: usize) -> Vec<i32> {
    let sum = |row: &[i8]| {
        let mut sum = 0;
        let mut rest = row;
        while let [weight, later @ ..] = rest {
            sum += *weight as i32;
            rest = later;
        }
        sum
    };
    weights.elements().chunks(depth).map(sum).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::legalize::testing::{assert_keeps, assert_rewrites};

    const PORTS: &str = "%x: f32[2,2] = input
        %zero: u8[] = input
        %w: i8[2,2] = const values=[3, -128, 100, 127]
        %b: i32[2] = const values=[0, 0]";

    fn centred(formula: &str) -> String {
        format!(
            "{PORTS}
            %c: i16[2,2] = map %zero, %x {{ {formula} }}
            %y: i32[2,2] = matmul %c, %w, %b
            output %y"
        )
    }

    const QUANTIZED: &str = "clamp(int(x1 * 99.0) + x0, 0, 255) - x0";

    #[test]
    fn the_zero_point_comes_off_the_sums_of_either_type_of_bytes() {
        let flipped = "%u: u8[2,2] = map %x, %zero { int(x0 * 99.0) + x1 }
            %q: i8[2,2] = map %u { x0 - 128 }";
        for (bytes, quantized, zero_point) in [
            (
                U8,
                "%q: u8[2,2] = map %x, %zero { int(x0 * 99.0) + x1 }",
                "x1",
            ),
            (I8, flipped, "(x1 - 128)"),
        ] {
            assert_rewrites(
                |graph| multiply_bytes(graph, bytes),
                &centred(QUANTIZED),
                &format!(
                    "{PORTS}
                    {quantized}
                    %sums: i32[2,2] = matmul %q, %w, %b
                    %totals: i32[2] = const values=[-125, 227]
                    %y: i32[2,2] = map %sums, %zero, %totals {{ x0 - {zero_point} * x2 }}
                    output %y"
                ),
            );
        }
    }

    #[test]
    fn stored_bytes_are_read_as_they_are() {
        let ports = PORTS.replace("f32", "u8").replace("u8[] =", "u8[1,1] =");
        assert_rewrites(
            |graph| multiply_bytes(graph, U8),
            &centred("x1 - x0").replace(PORTS, &ports),
            &format!(
                "{ports}
                %sums: i32[2,2] = matmul %x, %w, %b
                %scalar: u8[] = reshape %zero
                %totals: i32[2] = const values=[-125, 227]
                %y: i32[2,2] = map %sums, %scalar, %totals {{ x0 - x1 * x2 }}
                output %y"
            ),
        );
    }

    #[test]
    fn wider_inputs_and_zero_points_for_each_row_stay() {
        let pass = |graph: &mut Graph| multiply_bytes(graph, U8);
        assert_keeps(pass, &centred(&QUANTIZED.replace("255", "256")));
        assert_keeps(pass, &centred(QUANTIZED).replace("u8[] =", "u8[2,1] ="));
    }

    #[test]
    fn bytes_without_a_kernel_are_widened() {
        let layer = "%x: u8[2] = input
            %w: i8[1,2] = const values=[3, -128]
            %b: i32[1] = const values=[7]
            %y: i32[1] = matmul %x, %w, %b
            output %y";
        assert_keeps(|graph| widen_inputs(graph, Some(U8)), layer);
        let widened = layer.replace(
            "%y: i32[1] = matmul %x",
            "%c: i16[2] = map %x { x0 }\n%y: i32[1] = matmul %c",
        );
        for bytes in [Some(I8), None] {
            assert_rewrites(|graph| widen_inputs(graph, bytes), layer, &widened);
        }
    }
}
