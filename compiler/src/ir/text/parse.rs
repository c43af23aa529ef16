use std::collections::HashMap;
use std::sync::Arc;

use super::attributes::Attributes;
use super::syntax::Cursor;
use super::{MAGIC, VERSION};
use crate::error::ensure;
use crate::eval::Folder;
use crate::extension::{Call, Declared, Extensions, Operand, Setting, Stated, length_type};
use crate::ir::{
    Body, ElementType, Graph, MAX_NESTING, Op, Quantization, TensorType, Value, check_node, verify,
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
    let mut parser = Parser::new(extensions, 0);
    parser.graph.file_bytes = text.len();
    let mut cursor = Cursor::new(text);
    parser
        .file(&mut cursor)
        .map_err(|error| error.within(cursor.position()))?;
    Ok(parser.graph)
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
    /// How many loops this graph is in.
    depth: usize,
}

impl<'a> Parser<'a> {
    fn new(extensions: &'a Extensions, depth: usize) -> Self {
        Self {
            extensions,
            graph: Graph::default(),
            labels: HashMap::new(),
            folder: Folder::default(),
            depth,
        }
    }

    fn file(&mut self, cursor: &mut Cursor<'a>) -> Result<()> {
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
        self.statements(cursor)
    }

    /// Up to the end of the file, or in a loop's body up to `end`.
    fn statements(&mut self, cursor: &mut Cursor<'a>) -> Result<()> {
        while cursor.next_statement() {
            cursor.statements += 1;
            limits::check_operators(cursor.statements)?;
            if cursor.sees('%') {
                self.node(cursor)?;
                continue;
            }
            let is_keyword = |word: &&str| {
                matches!(*word, "output" | "store") || (*word == "end" && self.depth > 0)
            };
            let keyword = cursor.word_as("`output`, `store` or a label such as `%x`", |word| {
                Some(word).filter(is_keyword)
            })?;
            if keyword == "end" {
                return Attributes::scan(cursor)?.finish();
            }
            let (label, value) = self.operand(cursor)?;
            let mut attributes = Attributes::scan(cursor)?;
            let name = attributes
                .optional("name")?
                .unwrap_or_else(|| label.to_owned());
            if keyword == "output" {
                self.graph.add_output(name, value)
            } else {
                self.graph.add_store(name, value)
            }
            attributes.finish()?;
        }
        ensure!(self.depth == 0, "a `while` has no `end`");
        Ok(())
    }

    fn body(&self, cursor: &mut Cursor<'a>) -> Result<Op> {
        ensure!(
            self.depth < MAX_NESTING,
            "loops are nested past the limit of {MAX_NESTING}"
        );
        let mut inner = Self::new(self.extensions, self.depth + 1);
        inner.statements(cursor)?;
        Ok(Op::While(Body(Arc::new(inner.graph))))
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
        let (op, results) = match operator {
            Named::Extension(call) => self.extension(call, &operands, declared)?,
            Named::BuiltIn(name) => {
                ensure!(
                    declared.iter().all(|result| result.shape == Stated::Fixed),
                    "only an extension's result can be open"
                );
                let results: Vec<_> = declared.into_iter().map(|result| result.ty).collect();
                let types: Vec<_> = operands.iter().map(|&value| self.graph.ty(value)).collect();
                let op = match name {
                    "while" => self
                        .body(&mut end)
                        .inspect_err(|_| _ = attributes.point_at(end))?,
                    _ => attributes.op(name, &types, &results[0])?,
                };
                (op, results)
            }
        };
        let name = attributes
            .optional("name")?
            .unwrap_or_else(|| labels[0].to_owned());
        attributes.finish()?;
        let values = self.graph.add_node(name, op, &operands, results);
        check_node(&self.graph, values[0].node)?;
        self.labels.extend(labels.into_iter().zip(values));
        *cursor = end;
        Ok(())
    }

    fn extension(
        &mut self,
        mut call: Call,
        operands: &[Value],
        mut declared: Vec<Declared>,
    ) -> Result<(Op, Vec<TensorType>)> {
        let counted = call.operator().counted();
        let has_length = counted.is_some() && declared.len() == call.operator().outputs.len() + 1;
        let length = declared.pop_if(|last| has_length && last.ty == length_type());
        let mut results = call.infer(&self.graph, &mut self.folder, operands, declared)?;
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
                let built_in =
                    |word| ElementType::named(word).filter(|element| element.is_built_in());
                TensorType::new(cursor.word_as("an element type", built_in)?, [])
            }
        };
        let mut open = *cursor;
        let is_open = open.eat('[') && open.eat('?') && open.eat(']');
        if is_open {
            *cursor = open;
            ty.shape = vec![1];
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
