//! What a kernel keeps from one run to the next.
//!
//! In the graph each such state is one more operand of the call, and one more result. The kernel
//! changes a copy, so a run that fails leaves the state as it was.

use super::Call;
use super::formula::SizeFormula;
use crate::Result;
use crate::error::ensure;
use crate::ir::{ElementType, Graph, TensorType, Value};

/// The operands and the results of a call's node, by their roles.
pub struct Roles<T> {
    /// The inputs and then the outputs that the manifest declares.
    pub ports: Vec<T>,
    /// Each state before the call.
    pub states: Vec<T>,
    /// Each state after the call.
    pub next_states: Vec<T>,
    /// What receives the length of a counted output that has a capacity.
    pub length: Option<T>,
}

impl Call {
    /// Sorts the operands and results of a node that the verifier has accepted.
    pub fn roles<T: Copy>(&self, operands: &[T], results: &[T]) -> Roles<T> {
        let (inputs, states) = operands.split_at(self.operator().inputs.len());
        let (outputs, others) = results.split_at(self.operator().outputs.len());
        let (next_states, length) = others.split_at(states.len());
        Roles {
            ports: [inputs, outputs].concat(),
            states: states.to_vec(),
            next_states: next_states.to_vec(),
            length: length.first().copied(),
        }
    }

    /// The type in the graph of each state of the kernel for these ports.
    pub(super) fn state_types(&self, ports: &[&TensorType]) -> Result<Vec<TensorType>> {
        let mut types = Vec::new();
        for state in &self.kernel(ports)?.states {
            let formula = SizeFormula::dimension(self.operator(), &state.count)?;
            let count = formula.evaluate(&self.options, ports)?;
            ensure!(count > 0, "its state `{}` has no elements", state.name);
            let ty = TensorType::new(stored_element(state.element), [count]);
            ty.check()
                .map_err(|error| error.within(format_args!("its state `{}`", state.name)))?;
            types.push(ty);
        }
        Ok(types)
    }

    /// The same for an importer, which has the values of the inputs and the types of the outputs.
    pub(crate) fn infer_states(
        &self,
        graph: &Graph,
        inputs: &[Value],
        outputs: &[TensorType],
    ) -> Result<Vec<TensorType>> {
        let inputs = inputs.iter().map(|&input| graph.ty(input));
        self.state_types(&Vec::from_iter(inputs.chain(outputs)))
    }
}

/// The graph only moves a state, so any built-in type of the same size holds it.
fn stored_element(element: ElementType) -> ElementType {
    match element {
        ElementType::U16 => ElementType::I16,
        _ => element.signed(),
    }
}
