//! What a model carries from run to run: resource variables, the state tensors of recurrent
//! layers, and what signal operators and extensions keep.

use std::collections::BTreeMap;

use super::TfliteImporter;
use crate::compose::{filled_data, stored_zero};
use crate::error::ensure;
use crate::ir::{Data, ElementType, Op, TensorType, Value};
use crate::{Error, Result};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Variable {
    Resource {
        container: String,
        name: String,
    },
    Tensor {
        subgraph: usize,
        tensor: i32,
    },
    /// What the operator that writes this tensor keeps to itself.
    Hidden {
        subgraph: usize,
        tensor: i32,
        name: &'static str,
    },
    /// One of the states of the extension's operator that writes this tensor.
    Extension {
        subgraph: usize,
        tensor: i32,
        index: usize,
    },
}

#[derive(Default)]
pub(super) struct Variables {
    /// What `CALL_ONCE` has set.
    initial: BTreeMap<Variable, (Data, TensorType)>,
    /// The state of each variable that a run may read before it writes it.
    pub states: BTreeMap<Variable, Value>,
    /// What the run has written so far.
    pub written: Written,
}

pub(super) type Written = BTreeMap<Variable, Value>;

impl TfliteImporter<'_> {
    /// `declared` gives the type of a variable that nothing has set, which starts as zeros.
    pub(super) fn read_variable(
        &mut self,
        variable: &Variable,
        declared: &dyn Fn() -> Result<TensorType>,
    ) -> Result<Value> {
        let variables = &mut self.variables;
        let composer = &mut self.composer;
        let written = variables.written.get(variable);
        if let Some(&value) = written.or(variables.states.get(variable)) {
            return Ok(value);
        }
        let (data, ty) = match variables.initial.remove(variable) {
            Some(initial) => initial,
            None => {
                let ty = declared()?;
                composer.check_room(&ty)?;
                let zero = if ty.element == ElementType::I8 {
                    stored_zero(&ty)
                } else {
                    0
                };
                (filled_data(&ty, zero), ty)
            }
        };
        let state = composer.add(Op::State(data), &[], ty)?;
        variables.states.insert(variable.clone(), state);
        Ok(state)
    }

    pub(super) fn write_variable(&mut self, variable: Variable, value: Value) {
        self.variables.written.insert(variable, value);
    }

    /// Goes back to the variables as they were `before` a branch or a loop's body. Returns what
    /// that has written.
    pub(super) fn undo_writes(&mut self, before: &Written) -> Written {
        let mut after = std::mem::replace(&mut self.variables.written, before.clone());
        after.retain(|variable, value| before.get(variable) != Some(value));
        after
    }

    /// A variable's value in the type of `next`, which a branch or a loop may write to it.
    pub(super) fn read_variable_like(&mut self, variable: &Variable, next: Value) -> Result<Value> {
        let ty = self.composer.ty(next);
        let value = self.read_variable(variable, &|| Ok(ty.clone()))?;
        self.composer.reshape(value, ty.shape)
    }

    /// Runs a subgraph at build time. What it writes becomes the variables' initial values.
    pub(super) fn initialize_variables(&mut self, subgraph: usize) -> Result<()> {
        let earlier = std::mem::take(&mut self.variables.written);
        self.call(subgraph, Vec::new())?;
        let variables = &mut self.variables;
        let composer = &mut self.composer;
        for (variable, value) in std::mem::replace(&mut variables.written, earlier) {
            ensure!(
                !variables.written.contains_key(&variable)
                    && !variables.states.contains_key(&variable),
                "it sets a variable that is in use already"
            );
            let Some(data) = composer.evaluated(value) else {
                return Err(Error::unsupported(
                    "it sets a variable to what is not constant",
                ));
            };
            variables
                .initial
                .insert(variable, (data, composer.ty(value)));
        }
        Ok(())
    }

    /// Stores the last value of each variable that has a state, for the next run.
    pub(super) fn store_variables(&mut self) {
        let mut states = Vec::from_iter(&self.variables.states);
        states.sort_by_key(|&(_, state)| state);
        let graph = &mut self.composer.graph;
        for (variable, state) in states {
            let value = *self.variables.written.get(variable).unwrap_or(state);
            graph.add_store(graph.node(value.node).name.clone(), value);
        }
    }
}
