//! `WHILE`. A loop whose shapes change from one iteration to the next is unrolled.

use super::control::{arguments, condition};
use crate::compose::Composer;
use crate::error::{ensure, ensure_supported};
use crate::import::tflite::context::OperatorContext;
use crate::import::tflite::variables::Written;
use crate::import::tflite::{Contents, TfliteImporter, Variable};
use crate::ir::open_bodies::{Condition, OpenLoop};
use crate::ir::{TensorType, Trips, Value};
use crate::{Result, limits};

/// The indices of a loop's two subgraphs.
#[derive(Clone, Copy)]
struct LoopSubgraphs {
    test: usize,
    body: usize,
}

/// All that one iteration passes to the next.
#[derive(Clone)]
struct LoopState {
    tensors: Vec<Contents>,
    /// The variables that the loop writes.
    variables: Written,
}

pub(super) fn while_loop(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let subgraphs = LoopSubgraphs {
        test: cx.options.count("cond_subgraph_index")?,
        body: cx.options.count("body_subgraph_index")?,
    };
    let mut tensors = arguments(cx, 0)?;
    // The results of an unrolled loop over constants are constants too.
    let mut values = tensors.iter().filter_map(Contents::inner_value);
    let is_constant = values.all(|value| cx.is_constant(value));
    let importer = &mut *cx.importer;
    for done in 0.. {
        let goes_on = subgraphs.test(importer, &tensors)?;
        let known = importer.composer.truth(goes_on);
        if known == Some(false) {
            break;
        }
        if known.is_none() || (done == 0 && !is_constant) {
            let checkpoint = importer.composer.checkpoint();
            let before = importer.variables.written.clone();
            match subgraphs.remaining_iterations(importer, &tensors, goes_on) {
                Ok(last) => return Ok(last),
                Err(error) if known.is_none() || error.is_of_the_file() => return Err(error),
                Err(_) => {
                    importer.undo_writes(&before);
                    importer.composer.roll_back(checkpoint);
                }
            }
        }
        limits::check_unrolled(done + 1)?;
        tensors = importer.call(subgraphs.body, tensors)?;
    }
    Ok(tensors)
}

impl LoopSubgraphs {
    fn test(self, importer: &mut TfliteImporter<'_>, tensors: &[Contents]) -> Result<Value> {
        let tested = importer.call(self.test, tensors.to_vec())?;
        condition(importer, &tested)
    }

    /// The iterations from here on, as one node. `enters` says whether there are any.
    fn remaining_iterations(
        self,
        importer: &mut TfliteImporter<'_>,
        tensors: &[Contents],
        enters: Value,
    ) -> Result<Vec<Contents>> {
        let mut first = LoopState {
            tensors: tensors.to_vec(),
            variables: Written::new(),
        };
        // Only the body shows which variables it writes, and what its lists hold. If it shows
        // something new, it is imported again with that carried too.
        loop {
            let checkpoint = importer.composer.checkpoint();
            let mut open = importer.composer.open_loop(Trips::While);
            let (parameters, carried) = self.carry(importer, &mut open, &first)?;
            let next = self.iterate(importer, &mut open, &parameters, enters)?;
            let news = News::of(&importer.composer, &first, &next);
            if news.lists.is_empty() && news.variables.is_empty() {
                return close(importer, open, first, &parameters, &next, &carried);
            }
            importer.composer.roll_back(checkpoint);
            news.add_to(importer, &mut first)?;
        }
    }

    /// Returns the state at the start of an iteration, and the positions of the tensors in it that
    /// are carried. Those that the body passes on as they are stay outside.
    fn carry(
        self,
        importer: &mut TfliteImporter<'_>,
        open: &mut OpenLoop,
        first: &LoopState,
    ) -> Result<(LoopState, Vec<usize>)> {
        let body = importer.subgraph(self.body)?;
        let mut parameters = first.clone();
        let mut carried = Vec::new();
        for (position, tensor) in parameters.tensors.iter_mut().enumerate() {
            let is_unchanged = body.inputs.get(position) == body.outputs.get(position);
            if !is_unchanged && let Some(value) = tensor.value_mut() {
                *value = importer.composer.carry(open, *value)?;
                carried.push(position);
            }
        }
        for value in parameters.variables.values_mut() {
            *value = importer.composer.carry(open, *value)?;
        }
        Ok((parameters, carried))
    }

    /// Imports the body and then the test.
    fn iterate(
        self,
        importer: &mut TfliteImporter<'_>,
        open: &mut OpenLoop,
        parameters: &LoopState,
        enters: Value,
    ) -> Result<LoopState> {
        let before = importer.variables.written.clone();
        importer
            .variables
            .written
            .extend(parameters.variables.clone());
        let tensors = importer.call(self.body, parameters.tensors.clone())?;
        open.condition = Some(Condition {
            first: enters,
            next: self.test(importer, &tensors)?,
        });
        ensure!(
            tensors.len() == parameters.tensors.len(),
            "its body changes the number of tensors"
        );
        let variables = importer.undo_writes(&before);
        Ok(LoopState { tensors, variables })
    }
}

/// What a body gives that the loop does not carry yet, with its types.
struct News {
    /// By the position of the list among the tensors.
    lists: Vec<(usize, TensorType)>,
    variables: Vec<(Variable, TensorType)>,
}

impl News {
    fn of(composer: &Composer, first: &LoopState, next: &LoopState) -> Self {
        let mut lists = Vec::new();
        for (position, tensors) in first.tensors.iter().zip(&next.tensors).enumerate() {
            if let (Contents::List(first), Contents::List(next)) = tensors
                && let (None, Some(items)) = (first.items, next.items)
            {
                lists.push((position, composer.ty(items)));
            }
        }
        let mut variables = Vec::new();
        for (variable, &value) in &next.variables {
            if !first.variables.contains_key(variable) {
                variables.push((variable.clone(), composer.ty(value)));
            }
        }
        Self { lists, variables }
    }

    fn add_to(self, importer: &mut TfliteImporter<'_>, first: &mut LoopState) -> Result<()> {
        for (position, ty) in self.lists {
            if let Contents::List(list) = &mut first.tensors[position] {
                list.items = Some(importer.composer.zeros(ty)?);
            }
        }
        for (variable, ty) in self.variables {
            let value = importer.read_variable(&variable, &|| Ok(ty.clone()))?;
            first.variables.insert(variable, value);
        }
        Ok(())
    }
}

fn close(
    importer: &mut TfliteImporter<'_>,
    mut open: OpenLoop,
    mut state: LoopState,
    parameters: &LoopState,
    next: &LoopState,
    carried: &[usize],
) -> Result<Vec<Contents>> {
    let mut next_values = Vec::new();
    for (position, tensor) in next.tensors.iter().enumerate() {
        let mut unchanged = parameters.tensors[position].clone();
        if carried.binary_search(&position).is_ok()
            && let Some(value) = tensor.inner_value()
        {
            *unchanged.value_mut().expect("it is carried") = value;
            next_values.push(value);
        }
        ensure_supported!(
            *tensor == unchanged,
            "its shape depends on the data, since an iteration changes what tensor {position} is"
        );
    }
    next_values.extend(next.variables.values());
    for (carried, next) in open.carried.iter_mut().zip(next_values) {
        importer.composer.check_carried(carried.first, next)?;
        carried.next = next;
    }

    let results = importer.composer.close_loop(open)?.carried;
    let (tensors, variables) = results.split_at(carried.len());
    for (&position, &last) in carried.iter().zip(tensors) {
        *state.tensors[position].value_mut().expect("it is carried") = last;
    }
    for (variable, &last) in state.variables.into_keys().zip(variables) {
        importer.write_variable(variable, last);
    }
    Ok(state.tensors)
}
