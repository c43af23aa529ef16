//! The model's inputs and outputs, and the signature that names them.

use std::collections::{HashMap, VecDeque};

use super::schema::{Signature, SignaturePort, TensorInfo};
use super::{Contents, TfliteImporter};
use crate::error::ensure;
use crate::ir::{Op, OpenDimension};
use crate::{Error, Result};

/// The signature with this key, or else the first, if the file has any.
pub(super) fn choose_signature<'a>(
    signatures: &'a [Signature],
    key: Option<&str>,
) -> Result<Option<&'a Signature>> {
    let Some(key) = key else {
        return Ok(signatures.first());
    };
    if let Some(found) = signatures.iter().find(|signature| signature.key == key) {
        return Ok(Some(found));
    }
    let keys: Vec<_> = signatures.iter().map(|signature| &signature.key).collect();
    let help = if keys.is_empty() {
        "it has none; leave the option out".to_owned()
    } else {
        format!("it has {keys:?}")
    };
    Err(Error::new(format!("the file has no signature {key:?}")).help(help))
}

impl<'a> TfliteImporter<'a> {
    /// `shapes` is the option `input_shapes`.
    pub(super) fn inputs(
        &mut self,
        signature: Option<&'a Signature>,
        shapes: Option<&[Vec<usize>]>,
    ) -> Result<()> {
        let mut names = PortNames::new(signature.map_or(&[], |signature| &signature.inputs));
        let inputs = &self.frame.subgraph.inputs;
        if let Some(shapes) = shapes {
            ensure!(
                shapes.len() == inputs.len(),
                "`input_shapes` has {} shapes, but the model has {} inputs",
                shapes.len(),
                inputs.len()
            );
        }
        for (position, &index) in inputs.iter().enumerate() {
            let tensor = self.tensor(index)?;
            let shape = match shapes {
                Some(shapes) => shapes[position].clone(),
                None => tensor.fixed_shape()?,
            };
            ensure!(
                shape.len() == tensor.shape.len() || tensor.shape.is_empty(),
                "`input_shapes` gives {shape:?} for input {:?}, which is {}",
                tensor.name,
                tensor.describe()
            );
            if tensor.fixed_shape().as_ref() != Ok(&shape) {
                self.frame.resized.insert(index);
            }
            let value = self.add(names.take(index, tensor), Op::Input, &[], tensor.ty(shape)?)?;
            self.bind(index, Contents::Value(value))?;
            if shapes.is_none() {
                let open = tensor.open_axes().map(|axis| OpenDimension {
                    input: position,
                    axis,
                    name: None,
                });
                self.partial.composer.graph.open_dimensions.extend(open);
            }
        }
        Ok(())
    }

    pub(super) fn outputs(&mut self, signature: Option<&'a Signature>) -> Result<()> {
        let mut names = PortNames::new(signature.map_or(&[], |signature| &signature.outputs));
        for &index in &self.frame.subgraph.outputs {
            let value = self.value(index)?;
            let name = names.take(index, self.tensor(index)?);
            self.partial.composer.graph.add_output(name, value);
        }
        Ok(())
    }
}

/// A signature's names, by tensor index. A tensor that is listed as several outputs has several.
struct PortNames<'a>(HashMap<i32, VecDeque<&'a str>>);

impl<'a> PortNames<'a> {
    fn new(ports: &'a [SignaturePort]) -> Self {
        let mut names: HashMap<_, VecDeque<_>> = HashMap::new();
        for port in ports {
            let queue = names.entry(port.tensor.cast_signed()).or_default();
            queue.push_back(port.name.as_str());
        }
        Self(names)
    }

    /// The signature's next name for a tensor, or else the tensor's own.
    fn take(&mut self, index: i32, tensor: &'a TensorInfo) -> &'a str {
        let listed = self.0.get_mut(&index).and_then(VecDeque::pop_front);
        listed.unwrap_or(&tensor.name)
    }
}
