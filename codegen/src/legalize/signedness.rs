//! x86 multiplies unsigned bytes by signed ones, and Arm signed by signed, so layers with constant
//! weights read one type of activations. Adding 128 to a tensor and to its zero point changes no
//! result, and the layer before can mostly do it for free.

use nnbake_compiler::formulas::{Addition, flip_sign};
use nnbake_compiler::ir::ElementType::{self, I8, U8};
use nnbake_compiler::ir::{
    Bounds, Epilogue, Graph, LayerOperands, NodeId, Op, Quantization, Value,
};

/// Makes every layer with constant parameters read its 8-bit input as `bytes`.
pub(super) fn store_activations_as(graph: &mut Graph, bytes: ElementType) {
    for id in graph.schedule() {
        for value in graph.results(id) {
            let element = graph.ty(value).element;
            if element.is_byte() && element != bytes {
                flip(graph, value);
            }
        }
    }
}

/// Gives the layers that read `value` the other type of bytes, if one has it as its input.
fn flip(graph: &mut Graph, value: Value) {
    let mut uses: Vec<_> = graph.uses(value).collect();
    let use_count = uses.len();
    uses.retain(|&(reader, operand)| {
        matches!(operand, LayerOperands::INPUT | LayerOperands::RESIDUAL)
            && graph
                .linear_layer(reader)
                .is_some_and(|layer| layer.parameters().is_some() && !layer.is_wide())
    });
    if uses
        .iter()
        .all(|&(_, operand)| operand != LayerOperands::INPUT)
    {
        return;
    }

    let mut ty = graph.ty(value).clone().without_axis_quantization();
    let (element, shift) = if ty.element == I8 {
        (U8, 128)
    } else {
        (I8, -128)
    };
    ty.element = element;
    if let Some(Quantization::PerTensor { zero_point, .. }) = &mut ty.quantization {
        *zero_point += shift;
    }

    let producer = value.node;
    let has_other_readers = uses.len() < use_count;
    let flipped = if !has_other_readers && graph.linear_layer(producer).is_some() {
        shift_port(
            graph,
            producer,
            &graph.operands(producer),
            LayerTensor::Result,
            shift,
        );
        value
    } else {
        // `uses` lists the latest reader first.
        let (first_reader, _) = uses[uses.len() - 1];
        graph.add_before(
            first_reader,
            Op::Map(flip_sign(element)),
            &[value],
            ty.clone(),
        )
    };
    for (reader, operand) in uses {
        let mut operands = graph.operands(reader);
        operands[operand] = flipped;
        let port = if operand == LayerOperands::INPUT {
            LayerTensor::Input
        } else {
            LayerTensor::Residual
        };
        shift_port(graph, reader, &operands, port, shift);
    }
    graph.set_type(flipped, ty);
}

/// One of a layer's 8-bit tensors.
#[derive(Clone, Copy)]
enum LayerTensor {
    Input,
    Residual,
    Result,
}

/// Gives a layer new operands, and adds `shift` to the zero point of one of its tensors.
fn shift_port(graph: &mut Graph, layer: NodeId, operands: &[Value], port: LayerTensor, shift: i32) {
    let mut op = graph.node(layer).op.clone();
    if let Some(epilogue) = op.epilogue_mut() {
        shift_requantization(epilogue, port, shift);
        if let Some(mut sum) = epilogue.residual.as_ref().and_then(Addition::read) {
            shift_sum(&mut sum, port, shift);
            epilogue.residual = Some(sum.formula());
        }
    }
    graph.replace(layer, op, operands);
}

fn shift_requantization(epilogue: &mut Epilogue, port: LayerTensor, shift: i32) {
    let Some(requantization) = &mut epilogue.requantization else {
        return;
    };
    match port {
        LayerTensor::Input => requantization.input_zero += shift,
        LayerTensor::Residual => {}
        LayerTensor::Result => {
            requantization.output_zero += shift;
            epilogue.clamp = shifted(epilogue.clamp, shift);
        }
    }
}

fn shift_sum(sum: &mut Addition, port: LayerTensor, shift: i32) {
    let Some(scaled) = &mut sum.scaled else {
        return;
    };
    let [layer_zero, residual_zero, result_zero] = &mut scaled.zero_points;
    match port {
        LayerTensor::Input => {}
        LayerTensor::Residual => *residual_zero += shift,
        // The layer's own term has the type of the result.
        LayerTensor::Result => {
            *layer_zero += shift;
            *result_zero += shift;
            sum.clamp = shifted(sum.clamp, shift);
        }
    }
}

fn shifted(bounds: Bounds, shift: i32) -> Bounds {
    Bounds {
        low: bounds.low + f64::from(shift),
        high: bounds.high + f64::from(shift),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::legalize::testing::{assert_keeps, assert_rewrites};

    const SIGNED: &str = "%x: i8[4,1] = input
        %w: i8[1,1] = const values=[3]
        %b: i32[1] = const values=[1]
        %a: i8[4,1] = matmul %x, %w, %b zero_points=[1,0,2] multipliers=[[1073741824,0]] clamp=[2,9]
        %y: i8[4,1] = matmul %a, %w, %b zero_points=[2,0,3] multipliers=[[1073741824,0]]
        output %y";

    #[test]
    fn a_layer_flips_its_own_result_and_an_input_needs_a_map() {
        assert_rewrites(
            |graph| store_activations_as(graph, U8),
            SIGNED,
            "%x: i8[4,1] = input
            %w: i8[1,1] = const values=[3]
            %b: i32[1] = const values=[1]
            %u: u8[4,1] = map %x { x0 + 128 }
            %a: u8[4,1] = matmul %u, %w, %b zero_points=[129,0,130] multipliers=[[1073741824,0]] clamp=[130,137]
            %y: i8[4,1] = matmul %a, %w, %b zero_points=[130,0,3] multipliers=[[1073741824,0]]
            output %y",
        );
    }

    #[test]
    fn the_right_type_and_layers_with_run_time_weights_stay() {
        assert_keeps(|graph| store_activations_as(graph, I8), SIGNED);
        let run_time = SIGNED.replace("const values=[3]", "input");
        assert_keeps(|graph| store_activations_as(graph, U8), &run_time);
    }
}
