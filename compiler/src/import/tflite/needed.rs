//! Which operators of the main subgraph the chosen outputs need.

use std::collections::HashSet;

use super::ports::Ports;
use super::schema::Operator;
use super::{NO_TENSOR, TfliteImporter, names, operators};
use crate::Error;
use crate::error::SHAPE_FROM_DATA;
use crate::import::ports::{Step, suggest_outputs};

impl<'a> TfliteImporter<'a> {
    fn builtin_name(&self, operator: &Operator<'_>) -> String {
        let code = self.model.codes.get(operator.code as usize);
        code.map_or(String::new(), |code| names::operator(code.builtin))
    }

    /// Their positions, in order. Without the option `outputs`, that is all of them.
    pub(super) fn needed_operators(&self, ports: &Ports<'_>) -> Vec<usize> {
        let all = &self.frame.subgraph.operators;
        if !ports.choices.ends_early {
            return Vec::from_iter(0..all.len());
        }
        // What writes a variable may matter to the next run. Those that do not are removed later.
        let has_resources = self
            .model
            .codes
            .iter()
            .any(|code| names::operator(code.builtin) == "VAR_HANDLE");
        let may_write = |operator| {
            let name = self.builtin_name(operator);
            has_resources
                && matches!(
                    &*name,
                    "ASSIGN_VARIABLE" | "CALL_ONCE" | "IF" | "STABLEHLO_COMPOSITE" | "WHILE"
                )
        };
        // A run can stop there, and then skips all later operators.
        let may_stop = |operator: &Operator<'_>| {
            let code = self.model.codes.get(operator.code as usize);
            code.is_some_and(|code| code.custom == "CIRCULAR_BUFFER")
        };
        let is_variable = |&index: &i32| self.tensor(index).is_ok_and(|tensor| tensor.is_variable);

        let mut read: HashSet<i32> = ports.outputs.iter().copied().collect();
        let mut is_needed: Vec<_> = all.iter().map(may_write).collect();
        // The second round finds the later operators that share a variable tensor with a needed one.
        for _ in 0..2 {
            let mut precedes_needed = false;
            for (operator, is_needed) in all.iter().zip(&mut is_needed).rev() {
                let variables = operator.inputs.iter().filter(|index| is_variable(index));
                *is_needed |= operator
                    .outputs
                    .iter()
                    .chain(variables)
                    .any(|index| read.contains(index));
                *is_needed |= precedes_needed && may_stop(operator);
                precedes_needed |= *is_needed;
                if *is_needed {
                    read.extend(operator.inputs.iter().filter(|&&index| index != NO_TENSOR));
                }
            }
        }
        (0..all.len())
            .filter(|&position| is_needed[position])
            .collect()
    }

    /// If `error` says to end the model earlier, adds the option that leaves out each operator
    /// which has no rule.
    pub(super) fn suggest_ending(
        &self,
        error: Error,
        positions: &[usize],
        ports: &Ports<'_>,
    ) -> Error {
        if !error.message().contains(SHAPE_FROM_DATA) {
            return error;
        }
        let names = |indices: &[i32]| -> Vec<&'a str> {
            let tensors = indices.iter().filter_map(|&index| self.tensor(index).ok());
            tensors.map(|tensor| tensor.name.as_str()).collect()
        };
        let subgraph = self.frame.subgraph;
        let mut steps = Vec::new();
        for &position in positions {
            let operator = &subgraph.operators[position];
            let name = self.builtin_name(operator);
            steps.push(Step {
                reads: names(&operator.inputs),
                writes: names(&operator.outputs),
                is_refused: name != "CUSTOM" && operators::find(&name, false, &[]).is_none(),
            });
        }
        suggest_outputs(
            error,
            &steps,
            &names(&subgraph.inputs),
            &names(&ports.outputs),
        )
    }
}
