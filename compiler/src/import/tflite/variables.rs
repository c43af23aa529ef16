//! What a model carries from run to run: resource variables, and the state tensors of recurrent
//! layers.

use std::collections::BTreeMap;

use super::TfliteImporter;
use crate::compose::{filled_data, stored_zero, x};
use crate::error::{ensure, ensure_supported};
use crate::ir::{Data, ElementType, Op, TensorType, Value};
use crate::{Error, Result};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Variable {
    Resource { container: String, name: String },
    Tensor { subgraph: usize, tensor: i32 },
}

#[derive(Default)]
pub(super) struct Variables {
    /// What `CALL_ONCE` has set.
    initial: BTreeMap<Variable, (Data, TensorType)>,
    /// Each variable's value at this point of a run.
    current: BTreeMap<Variable, Value>,
    /// Those that a run reads before it writes them, in the order of the graph's states.
    carried: Vec<Variable>,
    /// Whether this graph is the body of a loop that is not unrolled, which cannot have state.
    pub in_loop_body: bool,
}

impl Variables {
    fn check_outside_loop(&self) -> Result<()> {
        ensure_supported!(
            !self.in_loop_body,
            "a loop whose number of iterations depends on the input cannot use a variable"
        );
        Ok(())
    }
}

impl TfliteImporter<'_> {
    /// `declared` gives the type of a variable that nothing has set, which starts as zeros.
    pub(super) fn read_variable(
        &mut self,
        variable: &Variable,
        declared: &dyn Fn() -> Result<TensorType>,
    ) -> Result<Value> {
        let variables = &mut self.partial.variables;
        let composer = &mut self.partial.composer;
        variables.check_outside_loop()?;
        if let Some(&value) = variables.current.get(variable) {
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
        variables.carried.push(variable.clone());
        variables.current.insert(variable.clone(), state);
        Ok(state)
    }

    pub(super) fn write_variable(&mut self, variable: Variable, mut value: Value) -> Result<()> {
        self.partial.variables.check_outside_loop()?;
        // A branch that is not taken keeps the old value.
        if let Some(guard) = self.partial.composer.guard {
            let ty = self.partial.composer.ty(value);
            let old = self.read_variable(&variable, &|| Ok(ty.clone()))?;
            let composer = &mut self.partial.composer;
            let old = composer.reshape(old, ty.shape)?;
            value = composer.map(&[guard, value, old], x(0).select(x(1), x(2)), ty.element)?;
        }
        self.partial.variables.current.insert(variable, value);
        Ok(())
    }

    /// Runs a subgraph at build time. What it writes becomes the variables' initial values.
    pub(super) fn initialize_variables(&mut self, subgraph: usize) -> Result<()> {
        let earlier = std::mem::take(&mut self.partial.variables.current);
        self.call(subgraph, Vec::new())?;
        let variables = &mut self.partial.variables;
        let composer = &mut self.partial.composer;
        let written = std::mem::replace(&mut variables.current, earlier);
        for (variable, value) in written {
            ensure!(
                !variables.current.contains_key(&variable),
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

    /// Stores the last value of each carried variable, for the next run.
    pub(super) fn store_variables(&mut self) {
        let variables = &self.partial.variables;
        let graph = &mut self.partial.composer.graph;
        for variable in &variables.carried {
            let value = variables.current[variable];
            graph.add_store(graph.node(value.node).name.clone(), value);
        }
    }
}
