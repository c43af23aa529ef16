//! Branches, and what does nothing at inference. Unless its condition is known, both branches of an
//! `If` run.

use crate::Result;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::Binding;
use crate::import::onnx::context::{NodeContext, missing};
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::schema::AttributeProto;

pub(super) fn dropout(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    cx.ignore("ratio");
    cx.ignore("seed");
    // The ratio, in newer opsets.
    cx.optional_binding(1);
    ensure_supported!(
        cx.integers(2)?.iter().all(|&trains| trains == 0),
        "it is in training mode"
    );
    cx.stored_input(0)
}

pub(super) fn branch(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let mut graph = |name| {
        cx.attribute(name, AttributeProto::GRAPH)?
            .and_then(|attribute| attribute.graph.as_deref())
            .ok_or_else(|| missing(name))
    };
    let branches = [graph("else_branch")?, graph("then_branch")?];
    let condition = cx.input(0)?.reshaped(cx, &[])?;
    if let Some(known) = cx.constant_values(&condition)? {
        return cx
            .importer
            .call(branches[usize::from(known[0].wide() != 0)]);
    }
    let mut run = |wanted: bool| {
        let guard = Some(cx.branch_guard(condition.value, wanted)?);
        let outer = std::mem::replace(&mut cx.guard, guard);
        let results = cx.importer.call(branches[usize::from(wanted)]);
        cx.guard = outer;
        results
    };
    let if_true = run(true)?;
    let if_false = run(false)?;
    ensure!(
        if_true.len() == if_false.len(),
        "its branches differ in their number of outputs"
    );
    let select = |(if_true, if_false): (Binding, Binding)| {
        let if_true = if_true.tensor()?.dequantized(cx)?;
        let if_false = if_false.tensor()?.dequantized(cx)?;
        ensure!(
            if_true.dtype == if_false.dtype,
            "its branches give {} and {}",
            if_true.dtype,
            if_false.dtype
        );
        ensure_supported!(
            if_true.shape == if_false.shape,
            "its shape depends on the data: {:?} or {:?}; give both branches one shape",
            if_true.shape,
            if_false.shape
        );
        cx.elementwise(
            &[&condition, &if_true, &if_false],
            x(0).select(x(1), x(2)),
            if_true.dtype,
        )
        .map(Binding::Tensor)
    };
    if_true.into_iter().zip(if_false).map(select).collect()
}
