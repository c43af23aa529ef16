//! `Loop` and `Scan`. A `Loop` whose shapes change from one iteration to the next is unrolled.

use crate::compose::{LoopResults, x};
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::{axis, count};
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::schema::GraphProto;
use crate::import::onnx::sequence::{CarriedBy, Sequence};
use crate::import::onnx::{Binding, DataType, order};
use crate::ir::BinaryOp::{Less, Min};
use crate::ir::ElementType::{I64, U8};
use crate::ir::open_bodies::{Condition, OpenLoop};
use crate::ir::{Scalar, Trips, Value};
use crate::{Error, Result, limits};

/// A `Loop` between two iterations.
#[derive(Clone)]
struct Progress {
    /// How many iterations are done, as an `i64` scalar.
    iteration: Value,
    /// The body's own condition, as a scalar.
    condition: Value,
    carried: Vec<Binding>,
    /// The scan outputs so far.
    scanned: Vec<Sequence>,
}

struct Looper<'a> {
    body: &'a GraphProto,
    /// The most iterations, as an `i64` scalar.
    limit: Option<Value>,
}

pub(super) fn run_loop(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let body = cx.subgraph("body")?;
    let looper = Looper {
        body,
        limit: scalar_input(cx, 0, DataType::I64)?,
    };
    let mut progress = Progress {
        iteration: cx.constant(I64, &[], &[0_i64])?,
        condition: match scalar_input(cx, 1, DataType::BOOL)? {
            Some(condition) => condition,
            None => cx.constant(U8, &[], &[1_u8])?,
        },
        carried: (2..cx.inputs.len())
            .map(|position| cx.binding(position))
            .collect::<Result<_>>()?,
        scanned: Vec::new(),
    };
    ensure!(
        body.outputs.len() > progress.carried.len(),
        "its body gives too few outputs"
    );
    // The results of an unrolled loop over constants are constants too.
    let is_constant = reads_only_constants(cx)?;
    for done in 0.. {
        let goes_on = looper.goes_on(cx, &progress)?;
        let known = cx.truth(goes_on);
        if known == Some(false) {
            break;
        }
        if known.is_none() || (done == 0 && !is_constant) {
            let checkpoint = cx.checkpoint();
            match looper.remaining_iterations(cx, progress.clone(), goes_on, done) {
                Ok(last) => return looper.outputs(cx, last),
                Err(error) if known.is_none() || error.is_of_the_file() => return Err(error),
                Err(_) => cx.roll_back(checkpoint),
            }
        }
        limits::check_unrolled(done + 1)?;
        for (index, item) in looper.iterate(cx, &mut progress)?.into_iter().enumerate() {
            let stack = item.with_rank(cx, item.rank() + 1)?;
            progress.append(index, stack)?;
        }
    }
    looper.outputs(cx, progress)
}

fn scalar_input(
    cx: &mut NodeContext<'_, '_>,
    position: usize,
    dtype: DataType,
) -> Result<Option<Value>> {
    match cx.optional_input(position)? {
        Some(input) => scalar(cx, &input, dtype).map(Some),
        None => Ok(None),
    }
}

fn scalar(cx: &mut NodeContext<'_, '_>, tensor: &OnnxTensor, dtype: DataType) -> Result<Value> {
    ensure!(
        tensor.dtype == dtype && tensor.count() == 1,
        "expected one {dtype}, found {}{:?}",
        tensor.dtype,
        tensor.shape
    );
    cx.reshape(tensor.value, [])
}

fn reads_only_constants(cx: &mut NodeContext<'_, '_>) -> Result<bool> {
    for name in order::reads(cx.node) {
        let is_constant = match cx.importer.optional_binding(name)? {
            Some(Binding::Tensor(tensor)) => cx.is_constant(tensor.value),
            Some(Binding::Sequence(sequence)) => sequence.len() == Ok(0),
            Some(Binding::Empty(..)) | None => true,
        };
        if !is_constant {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Progress {
    /// Appends to the scan output with this index.
    fn append(&mut self, index: usize, stack: OnnxTensor) -> Result<()> {
        if index == self.scanned.len() {
            self.scanned.push(Sequence::new(stack.dtype));
        }
        self.scanned[index].extend(stack)
    }
}

impl<'a> Looper<'a> {
    fn goes_on(&self, cx: &mut NodeContext<'_, '_>, progress: &Progress) -> Result<Value> {
        let Some(limit) = self.limit else {
            return Ok(progress.condition);
        };
        let operands = [progress.iteration, limit, progress.condition];
        cx.map(&operands, x(0).with(Less, x(1)).with(Min, x(2)), U8)
    }

    /// Imports the body once, and returns its scan outputs.
    fn iterate(
        &self,
        cx: &mut NodeContext<'_, 'a>,
        progress: &mut Progress,
    ) -> Result<Vec<OnnxTensor>> {
        // The body only runs while its condition holds.
        let holds = cx.constant(U8, &[], &[1_u8])?;
        let mut arguments = vec![
            Binding::Tensor(cx.unpermuted(progress.iteration, DataType::I64)),
            Binding::Tensor(cx.unpermuted(holds, DataType::BOOL)),
        ];
        let carried = progress.carried.len();
        arguments.append(&mut progress.carried);
        let mut outputs =
            cx.importer
                .call_in_loop(self.body, arguments, Some(progress.iteration))?;
        let scanned = outputs.split_off(1 + carried);
        progress.carried = outputs.split_off(1);
        let condition = outputs.remove(0).tensor()?;
        progress.condition = scalar(cx, &condition, DataType::BOOL)?;
        progress.iteration = cx.map(&[progress.iteration], x(0) + Scalar::Wide(1), I64)?;
        let item = |output: Binding| output.tensor()?.dequantized(cx);
        scanned.into_iter().map(item).collect()
    }

    /// The iterations after the first `done`, as one node. `enters` says whether there are any.
    fn remaining_iterations(
        &self,
        cx: &mut NodeContext<'_, 'a>,
        mut progress: Progress,
        enters: Value,
        done: usize,
    ) -> Result<Progress> {
        dequantize_all(cx, &mut progress.carried)?;
        let mut open = cx.open_loop(Trips::While);
        open.may_keep_checks = true;
        let parameters = carry_all(cx, &mut open, &progress.carried)?;
        let mut inner = Progress {
            iteration: cx.carry(&mut open, progress.iteration)?,
            condition: enters,
            carried: parameters.clone(),
            scanned: Vec::new(),
        };
        let items = self.iterate(cx, &mut inner)?;
        open.carried.last_mut().expect("it is the counter").next = inner.iteration;
        open.stacked.extend(items.iter().map(|item| item.value));
        let appended = set_next(cx, &mut open, &parameters, inner.carried.clone())?;

        let limit = self.limit.and_then(|limit| cx.evaluated(limit));
        let ends_only_at_limit =
            [enters, inner.condition].map(|test| cx.truth(test)) == [Some(true); 2];
        if let Some(limit) = limit.filter(|_| ends_only_at_limit) {
            open.trips = Trips::forward(count(limit.elements::<i64>()[0])? - done);
        } else {
            open.condition = Some(Condition {
                first: enters,
                next: self.goes_on(cx, &inner)?,
            });
        }

        let LoopResults { carried, stacked } = cx.close_loop(open)?;
        let (scanned, appended_stacks) = stacked.split_at(items.len());
        set_last(cx, &mut progress.carried, &carried);
        for (index, (item, &stack)) in items.iter().zip(scanned).enumerate() {
            progress.append(index, item.with_stack(cx, stack))?;
        }
        for ((position, each), &all) in appended.into_iter().zip(appended_stacks) {
            let mut shape = each.shape.clone();
            shape[0] *= cx.shape(all)[0];
            let stack = each.with_stack(cx, all).reshaped(cx, &shape)?;
            if let Binding::Sequence(sequence) = &mut progress.carried[position] {
                sequence.extend(stack)?;
            }
        }
        Ok(progress)
    }

    fn outputs(&self, cx: &mut NodeContext<'_, '_>, last: Progress) -> Result<Vec<Binding>> {
        let mut outputs = last.carried;
        for sequence in last.scanned {
            outputs.extend(sequence.stacked(cx)?.map(Binding::Tensor));
        }
        // A loop without iterations has scanned nothing.
        for port in &self.body.outputs[1 + outputs.len()..] {
            let dtype = port
                .declared()
                .map_or(DataType::F32, |ty| DataType(ty.dtype).computed());
            let item_shape = port.fixed_shape().unwrap_or_default();
            outputs.push(Binding::empty(dtype, [vec![0], item_shape].concat()));
        }
        Ok(outputs)
    }
}

fn dequantize_all(cx: &mut NodeContext<'_, '_>, bindings: &mut [Binding]) -> Result<()> {
    for binding in bindings {
        if let Binding::Tensor(tensor) = binding {
            tensor.dtype.element()?;
            *tensor = tensor.dequantized(cx)?;
        }
    }
    Ok(())
}

/// Has the loop carry each tensor. Returns what the body gets for each of `firsts`.
fn carry_all(
    cx: &mut NodeContext<'_, '_>,
    open: &mut OpenLoop,
    firsts: &[Binding],
) -> Result<Vec<Binding>> {
    let mut parameters = firsts.to_vec();
    for (position, parameter) in parameters.iter_mut().enumerate() {
        match parameter {
            Binding::Tensor(tensor) => tensor.value = cx.carry(open, tensor.value)?,
            Binding::Sequence(sequence) => {
                let start = open.start;
                *sequence = Sequence::new(sequence.dtype);
                sequence.carried_by = Some(CarriedBy { start, position });
            }
            Binding::Empty(..) => {}
        }
    }
    Ok(parameters)
}

/// Gives the loop what the body made of its `parameters`. It stacks the items that the body
/// appended to each sequence, and returns those with the sequence's position.
fn set_next(
    cx: &mut NodeContext<'_, '_>,
    open: &mut OpenLoop,
    parameters: &[Binding],
    nexts: Vec<Binding>,
) -> Result<Vec<(usize, OnnxTensor)>> {
    let mut carried = open.carried.iter_mut();
    let mut appended = Vec::new();
    for (position, (parameter, next)) in parameters.iter().zip(nexts).enumerate() {
        match (parameter, &next) {
            (Binding::Tensor(parameter), Binding::Tensor(next))
                if parameter.shape == next.shape && parameter.dtype == next.dtype =>
            {
                let next = next.dequantized(cx)?.value_in_order(cx, &parameter.order)?;
                carried.next().expect("each tensor is carried").next = next;
            }
            (Binding::Sequence(parameter), Binding::Sequence(next))
                if parameter.carried_by == next.carried_by =>
            {
                appended.extend(next.stacked(cx)?.map(|items| (position, items)));
            }
            _ if *parameter == next => {}
            _ => {
                return Err(Error::unsupported(format!(
                    "its shape depends on the data, since an iteration turns {} into {}",
                    parameter.describe(cx),
                    next.describe(cx)
                )));
            }
        }
    }
    open.stacked
        .extend(appended.iter().map(|(_, items)| items.value));
    Ok(appended)
}

/// Puts the loop's results in the place of the tensors that it carried.
fn set_last(cx: &NodeContext<'_, '_>, carried: &mut [Binding], results: &[Value]) {
    let mut results = results.iter();
    for binding in carried {
        if let Binding::Tensor(tensor) = binding {
            *tensor = tensor.with_value(cx, *results.next().expect("each has a result"));
        }
    }
}

/// The attribute with a number for each of `len` scan inputs or outputs. The default is 0.
fn per_scan(cx: &mut NodeContext<'_, '_>, name: &str, len: usize) -> Result<Vec<i64>> {
    let list = cx.int_list(name)?.unwrap_or_else(|| vec![0; len]);
    ensure!(list.len() == len, "its {name} needs {len} numbers");
    Ok(list)
}

pub(super) fn scan(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    ensure_supported!(
        cx.opset() >= 9,
        "its form before opset 9 is not implemented"
    );
    let body = cx.subgraph("body")?;
    let input_count = count(cx.required_int("num_scan_inputs")?)?;
    ensure!(
        (1..=cx.inputs.len()).contains(&input_count),
        "it cannot scan {input_count} inputs"
    );
    let state_count = cx.inputs.len() - input_count;
    ensure!(
        body.outputs.len() >= state_count,
        "its body gives too few outputs"
    );
    let mut states: Vec<_> = (0..state_count)
        .map(|position| cx.binding(position))
        .collect::<Result<_>>()?;
    dequantize_all(cx, &mut states)?;

    let axes = per_scan(cx, "scan_input_axes", input_count)?;
    let directions = per_scan(cx, "scan_input_directions", input_count)?;
    let mut inputs = Vec::new();
    for index in 0..input_count {
        let input = cx.input(state_count + index)?;
        let input = input.with_axis_moved(axis(axes[index], input.rank())?, 0)?;
        let value = input.file_order_value(cx)?;
        let value = reversed_if(cx, value, directions[index])?;
        inputs.push(cx.unpermuted(value, input.dtype));
    }
    let len = cx.ty(inputs[0].value).size(0);
    ensure!(
        inputs.iter().all(|input| cx.ty(input.value).size(0) == len),
        "its scan inputs differ in their length"
    );

    let mut open = cx.open_loop(Trips::forward(len));
    open.may_keep_checks = true;
    let parameters = carry_all(cx, &mut open, &states)?;
    let mut arguments = parameters.clone();
    for input in inputs {
        let slice = cx.scan_slices(&mut open, input.value)?;
        arguments.push(Binding::Tensor(cx.unpermuted(slice, input.dtype)));
    }
    let mut nexts = cx.importer.call_in_loop(body, arguments, None)?;
    let mut items = Vec::new();
    for output in nexts.split_off(state_count) {
        items.push(output.tensor()?.dequantized(cx)?);
    }
    open.stacked.extend(items.iter().map(|item| item.value));
    set_next(cx, &mut open, &parameters, nexts)?;
    let results = cx.close_loop(open)?;
    set_last(cx, &mut states, &results.carried);

    let axes = per_scan(cx, "scan_output_axes", items.len())?;
    let directions = per_scan(cx, "scan_output_directions", items.len())?;
    let mut outputs = states;
    for (index, item) in items.iter().enumerate() {
        let stack = reversed_if(cx, results.stacked[index], directions[index])?;
        let stack = item.with_stack(cx, stack);
        let output = stack.with_axis_moved(0, axis(axes[index], stack.rank())?)?;
        outputs.push(Binding::Tensor(output));
    }
    Ok(outputs)
}

/// Reverses the first axis unless `direction` is 0.
fn reversed_if(cx: &mut NodeContext<'_, '_>, value: Value, direction: i64) -> Result<Value> {
    match direction {
        0 => Ok(value),
        _ => cx.reverse(value, &[0]),
    }
}
