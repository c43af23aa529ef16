//! Branches, and what does nothing at inference. Unless its condition is known, both branches of an `If` run.

use crate::Result;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::Held;
use crate::import::onnx::layer::{Layer, missing};
use crate::import::onnx::layout::Tensor;
use crate::import::onnx::schema::AttributeProto;

pub(super) fn dropout(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    ["ratio", "seed"]
        .into_iter()
        .for_each(|name| layer.ignore(name));
    layer.optional_held(1);
    ensure_supported!(
        layer.integers(2)?.iter().all(|&trains| trains == 0),
        "it is in training mode"
    );
    layer.moved(0)
}

pub(super) fn branch(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let mut graph = |name| {
        layer
            .attribute(name, AttributeProto::GRAPH)?
            .and_then(|it| it.graph.as_deref())
            .ok_or_else(|| missing(name))
    };
    let branches = [graph("else_branch")?, graph("then_branch")?];
    let condition = layer.input(0)?.reshaped(layer, &[])?;
    if let Some(known) = layer.known(&condition)? {
        return layer
            .importer
            .call(branches[usize::from(known[0].wide() != 0)]);
    }
    let mut run = |wanted: bool| {
        let guard = Some(layer.guarded(condition.value, wanted)?);
        let outer = std::mem::replace(&mut layer.guard, guard);
        let results = layer.importer.call(branches[usize::from(wanted)]);
        layer.guard = outer;
        results
    };
    let (chosen, otherwise) = (run(true)?, run(false)?);
    ensure!(
        chosen.len() == otherwise.len(),
        "its branches differ in their number of outputs"
    );
    let select = |(chosen, otherwise): (Held, Held)| {
        let (chosen, otherwise) = (
            chosen.tensor()?.real(layer)?,
            otherwise.tensor()?.real(layer)?,
        );
        ensure!(
            chosen.dtype == otherwise.dtype,
            "its branches give {} and {}",
            chosen.dtype,
            otherwise.dtype
        );
        ensure_supported!(
            chosen.shape == otherwise.shape,
            "its shape depends on the data: {:?} or {:?}; give both branches one shape",
            chosen.shape,
            otherwise.shape
        );
        layer
            .compute(
                &[&condition, &chosen, &otherwise],
                x(0).select(x(1), x(2)),
                chosen.dtype,
            )
            .map(Held::Tensor)
    };
    chosen.into_iter().zip(otherwise).map(select).collect()
}
