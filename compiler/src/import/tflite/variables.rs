//! What a model carries from run to run: resource variables, and the state tensors of recurrent layers.

use std::collections::BTreeMap;

use super::Importer;
use crate::compose::{filled_data, x};
use crate::error::{ensure, ensure_supported};
use crate::ir::{Data, ElementType, Op, TensorType, Value};
use crate::{Error, Result};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Variable {
    /// A container and a name.
    Resource(String, String),
    /// A subgraph and a tensor.
    Tensor(usize, i32),
}

#[derive(Default)]
pub(super) struct Variables {
    initial: BTreeMap<Variable, (Data, TensorType)>,
    /// At this point of a run.
    current: BTreeMap<Variable, Value>,
    /// Those that a run reads before it writes them, in the order of the graph's states.
    carried: Vec<Variable>,
    /// Whether this is the body of a loop, which has none.
    pub are_out_of_reach: bool,
}

impl Importer<'_> {
    /// `declared` gives the type of a variable that nothing has set, which starts as zeros.
    pub(super) fn read_variable(
        &mut self,
        variable: &Variable,
        declared: impl FnOnce() -> Result<TensorType>,
    ) -> Result<Value> {
        let (variables, composer) = (&mut self.made.variables, &mut self.made.composer);
        ensure_supported!(
            !variables.are_out_of_reach,
            "a loop whose turns depend on the input cannot use a variable"
        );
        if let Some(&value) = variables.current.get(variable) {
            return Ok(value);
        }
        let zeros = |ty: TensorType| {
            let zero = ty
                .per_tensor()
                .filter(|_| ty.element == ElementType::I8)
                .map_or(0, |(_, zero_point)| zero_point);
            composer
                .check_room(&ty)
                .map(|()| (filled_data(&ty, zero), ty))
        };
        let (data, ty) = variables
            .initial
            .remove(variable)
            .map_or_else(|| declared().and_then(zeros), Ok)?;
        let state = composer.add(Op::State(data), &[], ty)?;
        variables.carried.push(variable.clone());
        variables.current.insert(variable.clone(), state);
        Ok(state)
    }

    pub(super) fn write_variable(&mut self, variable: Variable, mut value: Value) -> Result<()> {
        let ty = self.made.composer.ty(value);
        if let Some(guard) = self.made.composer.guard {
            let old = self.read_variable(&variable, || Ok(ty.clone()))?;
            let old = self.made.composer.reshape(old, ty.shape)?;
            value = self.made.composer.map(
                &[guard, value, old],
                x(0).select(x(1), x(2)),
                ty.element,
            )?;
        }
        let variables = &mut self.made.variables;
        ensure_supported!(
            !variables.are_out_of_reach,
            "a loop whose turns depend on the input cannot use a variable"
        );
        variables.current.insert(variable, value);
        Ok(())
    }

    /// Runs a subgraph at build time. What it writes is where the variables start.
    pub(super) fn initialize_variables(&mut self, subgraph: usize) -> Result<()> {
        let earlier = std::mem::take(&mut self.made.variables.current);
        self.call(subgraph, Vec::new())?;
        for (variable, value) in std::mem::replace(&mut self.made.variables.current, earlier) {
            ensure!(
                !self.made.variables.current.contains_key(&variable),
                "it sets a variable that is in use already"
            );
            let data = self.made.composer.evaluated(value);
            let data = data
                .ok_or_else(|| Error::unsupported("it sets a variable to what is not constant"))?;
            self.made
                .variables
                .initial
                .insert(variable, (data, self.made.composer.ty(value)));
        }
        Ok(())
    }

    pub(super) fn store_variables(&mut self) {
        let (variables, graph) = (&self.made.variables, &mut self.made.composer.graph);
        for value in variables
            .carried
            .iter()
            .map(|variable| variables.current[variable])
        {
            graph.add_store(graph.node(value.node).name.clone(), value);
        }
    }
}
