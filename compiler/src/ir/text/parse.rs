use std::collections::HashMap;
use std::sync::Arc;

use super::attributes::Attributes;
use super::syntax::Cursor;
use super::{MAGIC, VERSION};
use crate::error::ensure;
use crate::eval::Folder;
use crate::extension::{Call, Declared, Extensions, Operand, Setting, Stated, length_type};
use crate::ir::{
    Body, Data, ElementType, Graph, Loop, MAX_NESTING, Op, Quantization, Range, Requirement, Size,
    TensorType, Trips, Value, check_node, verify,
};
use crate::{Error, Result, limits};

/// Reads and verifies statements that need only bundled extensions.
pub fn parse(statements: &str) -> Result<Graph> {
    let graph = parse_file(
        &format!("{MAGIC} {VERSION}\n{statements}"),
        &Extensions::default(),
    )?;
    verify(&graph)?;
    Ok(graph)
}

/// Reads a `.nnb` file, whose outputs may still be open. An error starts with its line and column.
pub(crate) fn parse_file(text: &str, extensions: &Extensions) -> Result<Graph> {
    // Lines may end in CR LF, or in CR alone.
    let unified = text
        .contains('\r')
        .then(|| text.replace("\r\n", "\n").replace('\r', "\n"));
    let text = unified.as_deref().unwrap_or(text);
    let mut cursor = Cursor::new(text);
    let ranges = header(&mut cursor).map_err(|error| error.within(cursor.position()))?;
    cursor.ranges = &ranges;
    let mut parser = Parser::new(extensions, 0, None);
    parser.graph.file_bytes = text.len();
    parser.graph.ranges.clone_from(&ranges);
    parser
        .statements(&mut cursor)
        .map_err(|error| error.within(cursor.position()))?;
    Ok(parser.graph)
}

/// Reads the first line, and any ranges.
fn header(cursor: &mut Cursor<'_>) -> Result<Vec<Arc<Range>>> {
    cursor.next_statement();
    cursor.word_as(&format!("`{MAGIC} {VERSION}` on the first line"), |word| {
        (word == MAGIC).then_some(())
    })?;
    let version: usize = cursor.read()?;
    ensure!(
        version == VERSION,
        "the file has version {version}, and this nnbake reads version {VERSION}"
    );
    Attributes::scan(cursor)?.finish()?;

    let mut ranges: Vec<Arc<Range>> = Vec::new();
    while cursor.next_statement() && cursor.eat_word("range") {
        let mut attributes = Attributes::scan(cursor)?;
        let [least, greatest] = attributes.required("sizes")?;
        let range = Range {
            index: ranges.len(),
            name: attributes.required("name")?,
            least,
            greatest,
            step: attributes.optional("step")?.unwrap_or(1),
            is_measured: attributes.optional("measured")?.unwrap_or(false),
        };
        attributes.finish()?;
        range.check()?;
        let is_new = ranges.iter().all(|other| other.name != range.name);
        ensure!(is_new, "two ranges are called {:?}", range.name);
        ranges.push(range.into());
    }
    Ok(ranges)
}

/// The operator that a statement names.
enum Named<'a> {
    BuiltIn(&'a str),
    Extension(Call),
}

struct Parser<'a> {
    extensions: &'a Extensions,
    graph: Graph,
    labels: HashMap<&'a str, Value>,
    folder: Folder,
    /// Of the states that extensions' operators keep, and that the text leaves out.
    state_bytes: usize,
    /// How many bodies this graph is in.
    depth: usize,
    /// The word that ends this graph, if it is a body.
    terminator: Option<&'static str>,
}

impl<'a> Parser<'a> {
    fn new(extensions: &'a Extensions, depth: usize, terminator: Option<&'static str>) -> Self {
        Self {
            extensions,
            graph: Graph::default(),
            labels: HashMap::new(),
            folder: Folder::default(),
            state_bytes: 0,
            depth,
            terminator,
        }
    }

    fn requirement(&mut self, cursor: &mut Cursor<'a>) -> Result<()> {
        let mut attributes = Attributes::scan(cursor)?;
        self.graph.requirements.push(Requirement {
            margin: attributes.required("margin")?,
            layer: attributes.required("name")?,
            reason: attributes.required("reason")?,
        });
        attributes.finish()
    }

    /// Up to the end of the file, or of a body.
    fn statements(&mut self, cursor: &mut Cursor<'a>) -> Result<()> {
        while cursor.next_statement() {
            cursor.statements += 1;
            limits::check_operators(cursor.statements)?;
            if cursor.sees('%') {
                self.node(cursor)?;
                continue;
            }
            if self.depth == 0 && !cursor.ranges.is_empty() && cursor.eat_word("require") {
                self.requirement(cursor)?;
                continue;
            }
            if self.depth == 0 && self.graph.generator().is_none() && cursor.eat_word("generator") {
                let (_, state) = self.operand(cursor)?;
                self.graph.set_generator(state);
                Attributes::scan(cursor)?.finish()?;
                continue;
            }
            let is_keyword =
                |word: &&str| matches!(*word, "output" | "store") || self.terminator == Some(word);
            let keyword = cursor.word_as("`output`, `store` or a label such as `%x`", |word| {
                Some(word).filter(is_keyword)
            })?;
            if self.terminator == Some(keyword) {
                return Attributes::scan(cursor)?.finish();
            }
            let (label, value) = self.operand(cursor)?;
            let mut attributes = Attributes::scan(cursor)?;
            let name = attributes
                .optional("name")?
                .unwrap_or_else(|| label.to_owned());
            if keyword == "output" {
                if let Some(classes) = attributes.optional("labels")? {
                    self.graph.labels.insert(name.clone(), classes);
                }
                self.graph.add_output(name, value)
            } else {
                self.graph.add_store(name, value)
            }
            attributes.finish()?;
        }
        match self.terminator {
            Some(word) => Err(Error::new(format!("a body has no `{word}`"))),
            None => Ok(()),
        }
    }

    /// Reads the lines from `cursor` on. An error is placed within them.
    fn body(
        &self,
        cursor: &mut Cursor<'a>,
        terminator: &'static str,
        attributes: &mut Attributes<'a, '_>,
    ) -> Result<Body> {
        // An importer adds one level to those of its file, for the loop of a recurrent layer.
        const MAX_DEPTH: usize = MAX_NESTING + 1;

        ensure!(
            self.depth < MAX_DEPTH,
            "bodies are nested past the limit of {MAX_DEPTH}"
        );
        let mut inner = Self::new(self.extensions, self.depth + 1, Some(terminator));
        if let Err(error) = inner.statements(cursor) {
            attributes.point_at(*cursor);
            return Err(error);
        }
        Ok(inner.graph.into())
    }

    /// The labels and the types before the `=` of a statement.
    fn results(&self, cursor: &mut Cursor<'a>) -> Result<(Vec<&'a str>, Vec<Declared>)> {
        let mut labels = Vec::new();
        let mut declared = Vec::new();
        while labels.is_empty() || cursor.eat(',') {
            cursor.expect('%')?;
            let is_new = |word| !self.labels.contains_key(word) && !labels.contains(&word);
            labels.push(cursor.word_as("a new label", |word| is_new(word).then_some(word))?);
            limits::check_operands(labels.len())?;
            cursor.expect(':')?;
            declared.push(self.ty(cursor)?);
        }
        Ok((labels, declared))
    }

    fn node(&mut self, cursor: &mut Cursor<'a>) -> Result<()> {
        let (labels, declared) = self.results(cursor)?;
        cursor.expect('=')?;
        let at_operator = *cursor;
        let operator = match cursor
            .qualified(|extension, local| self.extensions.operator(extension, local))?
        {
            Some(found) => {
                Named::Extension(cursor.with_settings(|settings| Call::new(found, settings))?)
            }
            None => Named::BuiltIn(cursor.word_as("an operator", Some)?),
        };
        let mut operands = Vec::new();
        while cursor.sees('%') {
            let (_, operand) = self.operand(cursor)?;
            operands.push(operand);
            cursor.eat(',');
        }

        let mut attributes = Attributes::scan(cursor)?;
        // An error that no attribute claims is the operator's.
        let mut end = attributes.point_at(at_operator);
        let stated_operands = operands.len();
        let (op, results) = match operator {
            Named::Extension(call) => self.extension(call, &mut operands, declared)?,
            Named::BuiltIn(name) => {
                ensure!(
                    declared.iter().all(|result| result.shape == Stated::Fixed),
                    "only an extension's result can be open"
                );
                let results: Vec<_> = declared.into_iter().map(|result| result.ty).collect();
                let types: Vec<_> = operands.iter().map(|&value| self.graph.ty(value)).collect();
                let op = match name {
                    "while" => Op::Loop(Loop {
                        trips: Trips::While,
                        carried: results.len(),
                        scanned: 0,
                        body: self.body(&mut end, "end", &mut attributes)?,
                    }),
                    "loop" => {
                        let body = self.body(&mut end, "end", &mut attributes)?;
                        Op::Loop(attributes.counted_loop(body)?)
                    }
                    "if" => Op::If([
                        self.body(&mut end, "else", &mut attributes)?,
                        self.body(&mut end, "end", &mut attributes)?,
                    ]),
                    _ => attributes.op(name, &types, &results[0])?,
                };
                (op, results)
            }
        };
        let name = attributes
            .optional("name")?
            .unwrap_or_else(|| labels[0].to_owned());
        attributes.finish()?;
        let mut values = self.graph.add_node(name, op, &operands, results);
        let id = values[0].node;
        check_node(&self.graph, id)?;
        if let Op::Extension(call) = &self.graph.node(id).op
            && operands.len() > stated_operands
        {
            let roles = call.roles(&operands, &values);
            values.retain(|value| !roles.next_states.contains(value));
            for (state, next) in roles.states.into_iter().zip(roles.next_states) {
                self.graph.store_in(state, next);
            }
        }
        self.labels.extend(labels.into_iter().zip(values));
        *cursor = end;
        Ok(())
    }

    /// Adds the operator's states to its `operands`, unless the statement has them.
    fn extension(
        &mut self,
        mut call: Call,
        operands: &mut Vec<Value>,
        mut declared: Vec<Declared>,
    ) -> Result<(Op, Vec<TensorType>)> {
        let operator = call.operator();
        let counted = operator.counted();
        let has_states = operator
            .kernels
            .iter()
            .any(|kernel| !kernel.states.is_empty());
        let stated_states = match operands.len().checked_sub(operator.inputs.len()) {
            Some(count) if has_states && count < declared.len() => count,
            _ => 0,
        };
        let has_length =
            counted.is_some() && declared.len() == operator.outputs.len() + stated_states + 1;
        let length = declared.pop_if(|last| has_length && last.ty == length_type());
        let next_states = declared.split_off(declared.len() - stated_states);

        let inputs = operands[..operands.len() - stated_states].to_vec();
        let mut results = call.infer(&self.graph, &mut self.folder, &inputs, declared)?;
        if stated_states == 0 {
            for ty in call.infer_states(&self.graph, &inputs, &results)? {
                self.state_bytes += ty.bytes();
                limits::check_data(&self.graph, self.state_bytes)?;
                let zeros = Op::State(Data::new(&vec![0_u8; ty.bytes()]));
                operands.push(self.graph.add("state", zeros, &[], ty.clone()));
                results.push(ty);
            }
        }
        results.extend(next_states.into_iter().map(|state| state.ty));
        if let Some((length, counted)) = length.zip(counted) {
            ensure!(
                !call.is_open(counted),
                "an output with a length needs a capacity"
            );
            results.push(length.ty);
        }
        Ok((Op::Extension(call), results))
    }

    fn operand(&self, cursor: &mut Cursor<'a>) -> Result<(&'a str, Value)> {
        cursor.expect('%')?;
        cursor.word_as("a label from an earlier line", |word| {
            Some((word, *self.labels.get(word)?))
        })
    }

    /// An element type, any shape, and perhaps `q(scale, zero_point)` or `q([scales],
    /// [zero_points], axis)`.
    fn ty(&self, cursor: &mut Cursor<'a>) -> Result<Declared> {
        let start = *cursor;
        let own =
            cursor.qualified(|extension, local| self.extensions.operand_type(extension, local))?;
        let mut ty = match own {
            Some(own) => cursor
                .with_settings(|settings: &[Setting]| Operand::new(own, settings))?
                .shaped(Vec::new()),
            None => {
                let built_in = |word| {
                    ElementType::named(word).filter(|element| element.signed().is_built_in())
                };
                TensorType::new(cursor.word_as("an element type", built_in)?, [])
            }
        };
        let mut open = *cursor;
        let is_open = open.eat('[') && open.eat('?') && open.eat(']');
        if is_open {
            *cursor = open;
            ty.shape = vec![1];
        } else if cursor.sees('[') && cursor.sees_ranged_list() {
            ty = ty.reshaped(cursor.read::<Vec<Size>>()?);
        } else if cursor.sees('[') {
            ty.shape = cursor.read()?;
        }
        if cursor.eat('q') {
            cursor.expect('(')?;
            ty.quantization = Some(if cursor.sees('[') {
                Quantization::PerAxis {
                    scales: cursor.read()?,
                    zero_points: cursor.read_after_comma()?,
                    axis: cursor.read_after_comma()?,
                }
            } else {
                Quantization::PerTensor {
                    scale: cursor.read()?,
                    zero_point: cursor.read_after_comma()?,
                }
            });
            cursor.expect(')')?;
        }
        ty.check().inspect_err(|_: &Error| *cursor = start)?;
        Ok(Declared {
            ty,
            shape: if is_open { Stated::Open } else { Stated::Fixed },
        })
    }
}
