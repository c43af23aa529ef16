//! Loops and branches.

use crate::Result;
use crate::error::ensure;
use crate::ir::{Body, Data, Graph, Loop};

pub(super) fn run_body(body: &Graph, inputs: &[&Data]) -> Result<Vec<Data>> {
    let inputs = inputs.iter().copied().cloned().collect();
    super::run(body, &mut [], inputs, &mut Vec::new())
}

fn holds(condition: &Data) -> bool {
    condition.bytes() != [0]
}

pub(super) fn run_branch([then, otherwise]: &[Body; 2], operands: &[&Data]) -> Result<Vec<Data>> {
    let taken = if holds(operands[0]) { then } else { otherwise };
    run_body(&taken.0, &operands[1..])
}

pub(super) fn run_loop(name: &str, repeated: &Loop, operands: &[&Data]) -> Result<Vec<Data>> {
    let operands = repeated.operands(operands);
    let count = repeated.trips.count();
    let mut condition = operands.condition.cloned();
    let mut carried: Vec<_> = operands.carried.into_iter().cloned().collect();
    let mut stacked: Vec<Vec<u8>> = Vec::new();
    let mut iteration = 0;
    while condition.as_ref().is_none_or(holds) && count != Some(iteration) {
        ensure!(
            count.is_some() || iteration < Loop::MAX_ITERATIONS,
            "{name:?}: {}",
            Loop::ENDLESS
        );
        let index = repeated.trips.index(iteration);
        let slices = count.unwrap_or(0);
        let mut inputs = carried;
        for whole in &operands.scanned {
            let len = whole.bytes().len() / slices;
            inputs.push(Data::new(&whole.bytes()[index * len..][..len]));
        }
        inputs.extend(operands.shared.iter().copied().cloned());

        let outputs = repeated.outputs(&run_body(&repeated.body.0, &Vec::from_iter(&inputs))?);
        stacked.resize(outputs.scanned.len(), Vec::new());
        for (whole, slice) in stacked.iter_mut().zip(&outputs.scanned) {
            let len = slice.bytes().len();
            whole.resize(slices * len, 0);
            whole[index * len..][..len].copy_from_slice(slice.bytes());
        }
        condition = outputs.condition;
        carried = outputs.carried;
        iteration += 1;
    }
    carried.extend(stacked.iter().map(|bytes| Data::new(bytes)));
    Ok(carried)
}
