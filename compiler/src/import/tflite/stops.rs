//! Operators at which a run may stop early. The graph computes what follows them anyway, and then
//! keeps the earlier values of the variables and the outputs that the run would not have reached.

use std::collections::HashMap;

use super::TfliteImporter;
use super::variables::{Variable, Written};
use crate::Result;
use crate::compose::x;
use crate::error::ensure_supported;
use crate::ir::{Op, Value};

/// Each holds a copy of the list of variables.
const MAX_STOPS: usize = 64;

#[derive(Default)]
pub(super) struct Stops {
    /// In the order of the file.
    all: Vec<Stop>,
    /// How many stops came before the operator that writes each tensor, unless none did.
    before_tensor: HashMap<i32, usize>,
    /// How many of the latest circular buffers without a stated period were taken to be stops.
    pub guessed_in_a_row: usize,
}

struct Stop {
    /// The operator's output.
    tensor: i32,
    /// An `i32` that is 0 in a run that stops here.
    goes_on: Value,
    written: Written,
}

impl TfliteImporter<'_> {
    /// Lets a run stop after the operator that writes `tensor`.
    pub(super) fn add_stop(&mut self, tensor: i32, goes_on: Value) -> Result<()> {
        ensure_supported!(
            self.frame.depth == 0,
            "a run cannot stop early inside a subgraph"
        );
        ensure_supported!(
            self.stops.all.len() < MAX_STOPS,
            "the operators at which a run can stop are past the limit of {MAX_STOPS}"
        );
        self.stops.all.push(Stop {
            tensor,
            goes_on,
            written: self.variables.written.clone(),
        });
        Ok(())
    }

    /// After the last operator, undoes what a run wrote to variables past the place where it stopped.
    pub(super) fn finish_stops(&mut self) -> Result<()> {
        let stops = &mut self.stops;
        let mut passed = 0;
        for operator in &self.frame.subgraph.operators {
            if passed > 0 {
                let outputs = operator.outputs.iter().map(|&tensor| (tensor, passed));
                stops.before_tensor.extend(outputs);
            }
            let next = stops.all.get(passed);
            passed += usize::from(next.is_some_and(|stop| operator.outputs == [stop.tensor]));
        }

        for index in (0..self.stops.all.len()).rev() {
            for (variable, state) in self.variables.states.clone() {
                let value = |written: &Written| *written.get(&variable).unwrap_or(&state);
                let at_stop = value(&self.stops.all[index].written);
                let at_end = value(&self.variables.written);
                if at_stop != at_end {
                    let chosen = self.unless_stopped(index, at_end, at_stop)?;
                    self.write_variable(variable, chosen);
                }
            }
        }
        Ok(())
    }

    /// What an output shows: the `value` of its `tensor` in the last run that reached it.
    pub(super) fn last_reached(&mut self, tensor: i32, mut value: Value) -> Result<Value> {
        let Some(&stops) = self.stops.before_tensor.get(&tensor) else {
            return Ok(value);
        };
        let variable = Variable::Hidden {
            subgraph: self.frame.index,
            tensor,
            name: "output",
        };
        self.composer
            .check_fixed(value, "an output after a CIRCULAR_BUFFER")?;
        let last = self.read_variable_like(&variable, value)?;
        for index in 0..stops {
            value = self.unless_stopped(index, value, last)?;
        }
        self.write_variable(variable, value);
        Ok(value)
    }

    fn unless_stopped(&mut self, stop: usize, value: Value, otherwise: Value) -> Result<Value> {
        let composer = &mut self.composer;
        let ty = composer.ty(value);
        let otherwise = composer.reshape(otherwise, ty.shape.clone())?;
        let operands = [self.stops.all[stop].goes_on, value, otherwise];
        composer.add(Op::Map(x(0).select(x(1), x(2))), &operands, ty)
    }
}
