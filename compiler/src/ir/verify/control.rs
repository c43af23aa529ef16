//! The invariants of loops and branches. A value keeps its element type and its number of elements
//! as it enters or leaves a body, and may change its shape.

use super::{storage, verify};
use crate::Result;
use crate::error::{ensure, ensure_supported};
use crate::ir::{Body, ElementType, Graph, Loop, Op, Size, TensorType, Trips, Value};

type Storage = (ElementType, Size);

const CONDITION: Storage = (ElementType::U8, Size::ONE);

/// What goes into a node or a body, and what comes out.
struct Ports {
    inputs: Vec<Storage>,
    outputs: Vec<Storage>,
}

impl Ports {
    fn of_node(operands: &[&TensorType], results: &[TensorType]) -> Self {
        Self {
            inputs: operands.iter().copied().map(storage).collect(),
            outputs: results.iter().map(storage).collect(),
        }
    }

    /// Checks the body too.
    fn of_body(body: &Graph) -> Result<Self> {
        verify(body).map_err(|error| error.within("its body"))?;
        let is_unsupported = |id| matches!(body.node(id).op, Op::Extension(_) | Op::State(_));
        ensure_supported!(
            !body.node_ids().any(is_unsupported),
            "its body has state or an extension's operator"
        );
        let port = |value: Value| storage(body.ty(value));
        Ok(Self {
            inputs: body.input_values().into_iter().map(port).collect(),
            outputs: body.output_values().into_iter().map(port).collect(),
        })
    }
}

pub(super) fn check_loop(
    repeated: &Loop,
    operands: &[&TensorType],
    results: &[TensorType],
) -> Result<()> {
    let node = Ports::of_node(operands, results);
    let body = Ports::of_body(&repeated.body.0)?;
    let operands = repeated.operands(&node.inputs);
    let inputs = repeated.inputs(&body.inputs);
    let outputs = repeated.outputs(&body.outputs);
    let results = repeated.results(&node.outputs);

    let condition = (repeated.trips == Trips::While).then_some(CONDITION);
    ensure!(
        operands.condition == condition && outputs.condition == condition,
        "a loop without a count takes one u8 as its condition, and its body gives the next"
    );
    let carried = &operands.carried;
    ensure!(
        carried.len() == repeated.carried
            && [&inputs.carried, &outputs.carried, &results.carried] == [carried; 3],
        "the sizes of the values that a loop carries cannot change"
    );
    ensure!(
        operands.shared == inputs.shared,
        "its body's inputs are not the loop's operands"
    );
    let count = repeated.trips.size();
    ensure!(
        count.is_none_or(|count| (1..=i32::MAX as usize).contains(&count.extent())),
        "a loop's count must be from 1 to 2^31 - 1"
    );
    // Without a count, nothing fits.
    let stacked = |slices: &[Storage]| -> Vec<Storage> {
        let whole = |(element, len): &Storage| (*element, len * count.unwrap_or(&Size::ZERO));
        slices.iter().map(whole).collect()
    };
    ensure!(
        operands.scanned.len() == repeated.scanned
            && operands.scanned == stacked(&inputs.scanned)
            && results.scanned == stacked(&outputs.scanned),
        "what a loop scans needs one slice for each iteration of its count"
    );
    Ok(())
}

pub(super) fn check_if(
    bodies: &[Body; 2],
    operands: &[&TensorType],
    results: &[TensorType],
) -> Result<()> {
    let node = Ports::of_node(operands, results);
    ensure!(
        node.inputs.first() == Some(&CONDITION),
        "its condition must be one u8"
    );
    for body in bodies {
        let body = Ports::of_body(&body.0)?;
        ensure!(
            body.inputs == node.inputs[1..] && body.outputs == node.outputs,
            "each branch takes the operands after the condition, and gives the results"
        );
    }
    Ok(())
}
