//! Runs a loop's *counters* at build time: the carried values that follow from constants alone.
//!
//! That gives the count of a loop whose condition reads only those, and proves the indices that
//! they make. A counted loop then needs no check, and its run no `Result`.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::Composer;
use crate::eval::evaluate_expr;
use crate::ir::open_bodies::OpenLoop;
use crate::ir::{Data, Expr, Loop, NodeId, Op, Scalar, Size, Trips, Value, View, dense_strides};
use crate::{Error, Result};

/// Of a value that is worked out. It fits a list of indices with one for each axis.
const MAX_ELEMENTS: usize = 8;

#[derive(Default)]
pub(super) struct Counters {
    /// The last value of those counters that were run, by their position among the carried values.
    pub finals: HashMap<usize, Data>,
    /// The scalars that are 0 in the first iteration, 1 in the second, and so on.
    pub iteration_numbers: HashSet<Value>,
}

/// The elements of some values as numbered *registers*, with an expression for each that changes.
/// Evaluating whole nodes would take seconds in a macro, for a second of audio.
#[derive(Default)]
struct ScalarProgram {
    registers: Vec<Scalar>,
    by_value: HashMap<Value, Vec<usize>>,
    /// Each sets a register from earlier ones.
    instructions: Vec<(usize, Expr)>,
}

impl ScalarProgram {
    fn allocate(&mut self, numbers: Vec<Scalar>) -> Range<usize> {
        let first = self.registers.len();
        self.registers.extend(numbers);
        first..self.registers.len()
    }

    fn run(&mut self) {
        for (register, expr) in &self.instructions {
            self.registers[*register] = evaluate_expr(expr, &|read| self.registers[read]);
        }
    }
}

/// What is to be learnt from the counters.
struct Questions {
    /// The register of the next condition, if the count is open.
    condition: Option<usize>,
    /// The registers that must not be negative.
    checked: Vec<usize>,
    /// The scalars that may be the number of the iteration.
    indices: Vec<(Value, usize)>,
    /// From the register of a counter's next element, to that of its current one.
    moves: Vec<(usize, usize)>,
}

fn needs_unrolling() -> Error {
    Error::unsupported("its counters cannot be worked out at build time")
}

impl Composer {
    pub(super) fn run_counters(&mut self, open: &mut OpenLoop) -> Result<Counters> {
        let counting = self.counting_nodes(open);
        let mut condition = None;
        if let Some(test) = open.condition {
            let is_known = counting.contains(&test.next.node) || self.is_constant(test.next);
            if !is_known || self.truth(test.first) != Some(true) {
                return Ok(Counters::default());
            }
            condition = Some(test.next);
        }
        let mut checks = Vec::new();
        let mut indices = Vec::new();
        for id in open.region(&self.graph, &open.outputs()).nodes {
            let operands = self.graph.operands(id);
            let counts = |operand: &Value| counting.contains(&operand.node);
            match &self.graph.node(id).op {
                Op::Check if counts(&operands[0]) => checks.push(Value::from(id)),
                Op::UpdateSlice { .. } if counts(&operands[2]) => indices.push(operands[2]),
                // With constants for the counters, it might have nothing to fail at.
                inner @ (Op::Loop(_) | Op::If(_))
                    if !open.may_keep_checks && inner.can_fail() && operands.iter().any(counts) =>
                {
                    return Err(needs_unrolling());
                }
                _ => {}
            }
        }
        indices.extend(&checks);
        if open.may_keep_checks
            && self
                .scalar_program(open, &counting, indices.clone())
                .is_err()
        {
            checks.clear();
            indices.clear();
        }
        if condition.is_none() && indices.is_empty() {
            return Ok(Counters::default());
        }

        let wanted = indices.iter().copied().chain(condition).collect();
        let mut program = self.scalar_program(open, &counting, wanted)?;
        let registers = |value: Value| &program.by_value[&value];
        let mut questions = Questions {
            condition: condition.map(|next| registers(next)[0]),
            checked: checks
                .iter()
                .flat_map(|&check| registers(check))
                .copied()
                .collect(),
            indices: Vec::new(),
            moves: Vec::new(),
        };
        for index in indices {
            if let [only] = registers(index)[..] {
                questions.indices.push((self.graph.origin(index), only));
            }
        }
        for carried in &open.carried {
            if let Some(current) = program.by_value.get(&carried.parameter) {
                let next = registers(carried.next).iter().copied();
                questions.moves.extend(next.zip(current.iter().copied()));
            }
        }
        let count = self.iterate(&mut program, &mut questions, &open.trips)?;

        if open.condition.take().is_some() {
            open.trips = Trips::forward(count);
        }
        let mut counters = Counters::default();
        for (index, _) in questions.indices {
            counters.iteration_numbers.insert(index);
        }
        for check in checks {
            let proven = self.graph.first_operand(check.node);
            self.graph.replace(check.node, Op::Reshape, &[proven]);
            if counters.iteration_numbers.contains(&check) {
                counters.iteration_numbers.insert(self.graph.origin(proven));
            }
        }
        for (position, carried) in open.carried.iter().enumerate() {
            if let Some(registers) = program.by_value.get(&carried.parameter) {
                let numbers = registers
                    .iter()
                    .map(|&register| program.registers[register]);
                let last = Data::from_scalars(self.element(carried.first), numbers);
                counters.finals.insert(position, last);
            }
        }
        Ok(counters)
    }

    /// The counters, and the body's nodes that read nothing but those and constants.
    fn counting_nodes(&self, open: &OpenLoop) -> HashSet<NodeId> {
        let mut unknown: Vec<_> = open
            .scanned
            .iter()
            .map(|scanned| scanned.parameter)
            .collect();
        for carried in &open.carried {
            if !self.is_constant(carried.first) {
                unknown.push(carried.parameter);
            }
        }
        let mut nodes = open.variant_nodes(&self.graph);
        for &id in &nodes {
            let is_unknown =
                |operand: &Value| !nodes.contains(&operand.node) && !self.is_constant(*operand);
            if self.graph.operands(id).iter().any(is_unknown) {
                unknown.push(id.into());
            }
        }
        // A value that takes its next from an unknown one is unknown too.
        loop {
            for id in self.graph.descendants(std::mem::take(&mut unknown)) {
                nodes.remove(&id);
            }
            for carried in &open.carried {
                let is_known = nodes.contains(&carried.next.node) || self.is_constant(carried.next);
                if !is_known && nodes.contains(&carried.parameter.node) {
                    unknown.push(carried.parameter);
                }
            }
            if unknown.is_empty() {
                return nodes;
            }
        }
    }

    /// A program for the `wanted` values, and for the next of each counter that those read. It also
    /// takes in the other counters of whole numbers, whose last values may decide a shape.
    fn scalar_program(
        &mut self,
        open: &OpenLoop,
        counting: &HashSet<NodeId>,
        mut wanted: Vec<Value>,
    ) -> Result<ScalarProgram> {
        for carried in &open.carried {
            let ty = self.graph.ty(carried.first);
            let has_whole_numbers = ty.count() <= MAX_ELEMENTS && ty.element.integers().is_some();
            if has_whole_numbers && counting.contains(&carried.parameter.node) {
                wanted.push(carried.parameter);
            }
        }
        let mut program = ScalarProgram::default();
        while let Some(&value) = wanted.last() {
            if program.by_value.contains_key(&value) {
                wanted.pop();
                continue;
            }
            if self.graph.ty(value).count() > MAX_ELEMENTS {
                return Err(needs_unrolling());
            }
            let counter = open
                .carried
                .iter()
                .find(|carried| carried.parameter == value);
            let registers = if counter.is_some() || self.is_constant(value) {
                wanted.extend(counter.map(|counter| counter.next));
                let first = counter.map_or(value, |counter| counter.first);
                let data = self.evaluated(first).ok_or_else(needs_unrolling)?;
                program
                    .allocate(data.scalars(self.element(value)))
                    .collect()
            } else {
                let mut missing = self.graph.operands(value.node);
                missing.retain(|operand| !program.by_value.contains_key(operand));
                if !missing.is_empty() {
                    wanted.extend(missing);
                    continue;
                }
                self.scalarize(value.node, &mut program)
                    .ok_or_else(needs_unrolling)?
            };
            program.by_value.insert(value, registers);
        }
        Ok(program)
    }

    /// The registers of a node's result, given those of its operands.
    fn scalarize(&self, id: NodeId, program: &mut ScalarProgram) -> Option<Vec<usize>> {
        let ty = self.graph.ty(id.into());
        let mut operands = Vec::new();
        for operand in self.graph.operands(id) {
            operands.push(program.by_value[&operand].clone());
        }
        match &self.graph.node(id).op {
            Op::Reshape | Op::Check => operands.pop(),
            Op::Concat { axis } if ty.around(*axis)[0] == 1 => Some(operands.concat()),
            Op::View(view) => {
                let read = |element| operands[0][viewed_element(view, &ty.shape, element)];
                Some((0..ty.count()).map(read).collect())
            }
            Op::Map(expr) => {
                for (number, operand) in operands.iter().enumerate() {
                    let is_plain = operand.len() == 1 || operand.len() == ty.count();
                    if !is_plain || expr.picked_axis(number).is_some() {
                        return None;
                    }
                }
                let results = program.allocate(vec![Scalar::Int(0); ty.count()]);
                for (element, result) in results.clone().enumerate() {
                    let register =
                        |number: usize| operands[number][element % operands[number].len()];
                    let mut stored = expr.renumbered(&register);
                    if ty.element.size() < 4 {
                        stored = stored.clamp(ty.element.range().into());
                    }
                    program.instructions.push((result, stored));
                }
                Some(results.collect())
            }
            _ => None,
        }
    }

    /// Runs all iterations, and returns their number. Only the `indices` that were the number of
    /// each iteration are left.
    fn iterate(
        &mut self,
        program: &mut ScalarProgram,
        questions: &mut Questions,
        trips: &Trips,
    ) -> Result<usize> {
        let terms = program.instructions.iter().map(|(_, expr)| expr.terms());
        let work = (terms.sum::<usize>() + questions.moves.len()) as u64;
        let mut next_values = Vec::new();
        for iteration in 0..Loop::MAX_ITERATIONS {
            if !self.folder.folding.take_work(&self.graph, work) {
                return Err(self.folder.folding.explain(needs_unrolling()));
            }
            program.run();
            let number = |register: usize| program.registers[register].wide();
            if questions.checked.iter().any(|&index| number(index) < 0) {
                let message = format!("an index is out of range in iteration {iteration}");
                return Err(Error::new(message));
            }
            questions
                .indices
                .retain(|&(_, index)| number(index) == iteration as i64);
            let is_last = match questions.condition {
                Some(condition) => number(condition) == 0,
                None => trips.size().map(Size::extent) == Some(iteration + 1),
            };

            next_values.clear();
            for &(next, _) in &questions.moves {
                next_values.push(program.registers[next]);
            }
            for (&(_, current), &value) in questions.moves.iter().zip(&next_values) {
                program.registers[current] = value;
            }
            if is_last {
                return Ok(iteration + 1);
            }
        }
        Err(Error::new("it is past the limit of 2^20 iterations").of_the_file())
    }
}

/// Which element of its operand a view with this `shape` has at `element`.
fn viewed_element(view: &View, shape: &[usize], element: usize) -> usize {
    let mut read = view.offset;
    for (axis, pitch) in dense_strides(shape).into_iter().enumerate() {
        let index = element / pitch % shape[axis];
        read = read.wrapping_add_signed(index as isize * view.strides[axis]);
    }
    read
}
