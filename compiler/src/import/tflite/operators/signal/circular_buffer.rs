//! `CIRCULAR_BUFFER`, which holds the last few inputs of a streaming convolution. For a stride in
//! time, it lets only one run in every *period* go on past it.

use super::kept;
use super::settings::Settings;
use crate::Result;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::tflite::context::OperatorContext;
use crate::import::tflite::{Contents, Variable};
use crate::ir::BinaryOp::Equal;
use crate::ir::ElementType::I32;
use crate::ir::TensorType;

const PERIOD: &str = "cycles_max";

pub(super) fn circular_buffer(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let (newest, input) = cx.input(0)?;
    let output = cx.result_type(cx.output_info()?.fixed_shape()?)?;
    let [batch, slots, width, depth] = output.dimensions()?;
    ensure!(
        input.shape == [batch, 1, width, depth],
        "{input} is no slot of {output}"
    );
    ensure_supported!(batch == 1, "its batch must be 1, not {batch}");

    // The output is a variable tensor, and so the state.
    let tensor = cx.operator.outputs[0];
    let variable = Variable::Tensor {
        subgraph: cx.importer.frame.index,
        tensor,
    };
    let mut buffer = newest;
    if slots > 1 {
        let past = cx
            .importer
            .read_variable(&variable, &|| Ok(output.clone()))?;
        let past = cx.slice(past, 1, 1..slots)?;
        buffer = cx.concat(&[past, newest], 1)?;
    }
    cx.importer.write_variable(variable, buffer);

    let period = period(cx, [slots, width, depth])?;
    if period > 1 {
        let (variable, stopped_runs) = kept(cx, "stopped runs", TensorType::new(I32, []))?;
        let goes_on = cx.map_i32(&[stopped_runs], x(0).with(Equal, period - 1))?;
        let next = cx.map_i32(&[stopped_runs, goes_on], x(1).select(0, x(0) + 1))?;
        cx.importer.write_variable(variable, next);
        cx.importer.add_stop(tensor, goes_on)?;
    }
    Ok(vec![Contents::Value(buffer)])
}

fn period(cx: &mut OperatorContext<'_, '_>, [slots, width, depth]: [usize; 3]) -> Result<i32> {
    let settings = Settings::read(cx, &[PERIOD])?;
    if settings.get(PERIOD).is_some()
        && let stated @ 1.. = settings.integer(PERIOD, i32::MIN..=i32::MAX)?
    {
        return Ok(stated);
    }
    // Old files state none. TFLite Micro then goes by the shape, and by how many such buffers have
    // had a period of 2 in a row.
    let in_a_row = &mut cx.importer.stops.guessed_in_a_row;
    let is_last = matches!(slots, 5 | 13 | 25) || (*in_a_row == 4 && [width, depth] == [2, 96]);
    *in_a_row = if is_last { 0 } else { *in_a_row + 1 };
    Ok(if is_last { 1 } else { 2 })
}
