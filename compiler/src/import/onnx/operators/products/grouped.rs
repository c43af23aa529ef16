//! `GroupedMatMul`: each token times the matrices of the experts that it selects.

use crate::Result;
use crate::compose::{Composer, ProductOptions, x};
use crate::error::ensure;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::{ElementType, Size, TensorType, Trips, Value};

pub(super) fn grouped_matmul(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let weights = cx.input(1)?;
    let indices = cx.input(2)?;
    ensure!(
        input.rank() == 2 && weights.rank() == 3 && indices.rank() == 2,
        "it needs a matrix of tokens, a stack of weights and a matrix of indices"
    );
    ensure!(
        weights.dtype == input.dtype && !indices.dtype.is_float(),
        "its inputs do not have the right types"
    );
    cx.check_fixed(weights.value, "its weights")?;
    let order = if cx.flag("transB", false)? {
        [0, 1, 2]
    } else {
        [0, 2, 1]
    };
    let matrices = weights.value_in_order(cx, &order)?;
    let [groups, outputs, _] = cx.ty(matrices).dimensions()?;
    let tokens = input.file_order_value(cx)?;
    let token_count = cx.ty(tokens).size(0);
    let selected = indices.file_order_value(cx)?;
    let selected = cx.with_size(selected, 0, &token_count)?;
    let selected = cx.checked_indices(selected, [groups])?;

    // Tokens that share a packed matrix are many times faster than one that gathers its own.
    let speed_up = input.shape[0].clamp(4, 32);
    let mut products = if groups <= indices.shape[1] * speed_up {
        pick_from_all(cx, tokens, matrices, selected)?
    } else {
        multiply_selected(cx, tokens, matrices, selected)?
    };
    if let Some(bias) = cx.optional_input(3)? {
        ensure!(
            bias.shape == [groups, outputs],
            "its bias must have a row for each group"
        );
        let bias = bias.file_order_value(cx)?;
        let bias = cx.gather(bias, 0, selected, 0)?;
        products = cx.map(&[products, bias], x(0) + x(1), input.dtype.element()?)?;
    }
    Ok(cx.unpermuted(products, input.dtype))
}

fn product(composer: &mut Composer, rows: Value, weights: Value) -> Result<Value> {
    if composer.element(rows) != ElementType::F32 {
        return composer.plain_product(rows, weights);
    }
    let typed = |sizes| Ok(TensorType::new(ElementType::F32, sizes));
    composer.batch_product([rows, weights], &typed, ProductOptions::default())
}

fn pick_from_all(
    composer: &mut Composer,
    tokens: Value,
    matrices: Value,
    selected: Value,
) -> Result<Value> {
    let [groups, outputs, depth] = composer.ty(matrices).dimensions()?;
    let joined = composer.reshape(matrices, [groups * outputs, depth])?;
    let all = product(composer, tokens, joined)?;
    let all = composer.reshape(all, sizes![composer.ty(tokens).size(0), groups, outputs])?;
    composer.gather(all, 1, selected, 1)
}

fn multiply_selected(
    composer: &mut Composer,
    tokens: Value,
    matrices: Value,
    selected: Value,
) -> Result<Value> {
    let [count, depth] = composer.ty(tokens).axis_sizes()?;
    let [_, selections]: [Size; 2] = composer.ty(selected).axis_sizes()?;
    let outputs = composer.shape(matrices)[1];
    let rows = composer.reshape(tokens, sizes![&count, 1, depth])?;
    let mut open = composer.open_loop(Trips::forward(&count));
    let row = composer.scan_slices(&mut open, rows)?;
    let groups = composer.scan_slices(&mut open, selected)?;
    let own = composer.gather(matrices, 0, groups, 0)?;
    let depth = composer.shape(matrices)[2];
    let own = composer.reshape(own, sizes![&selections * outputs, depth])?;
    open.stacked.push(product(composer, row, own)?);
    let products = composer.close_loop(open)?.stacked[0];
    composer.reshape(products, sizes![count, selections, outputs])
}
