//! `CUSTOM` operators, which extensions provide.

use super::schema::{Operator, Tensor};
use super::{Importer, flexbuffer};
use crate::Result;
use crate::error::{ensure, ensure_supported};
use crate::extension::{Call, Constant, Declared, Operand, Output, PortType, Stated};
use crate::ir::{Op, TensorType, Value};

impl<'a> Importer<'a> {
    pub(super) fn custom(&mut self, code: &str, operator: &Operator<'a>) -> Result<Vec<Value>> {
        ensure_supported!(
            !code.starts_with("Flex"),
            "it is an operator of TensorFlow itself; convert the model with built-in operators only"
        );
        ensure_supported!(
            self.made.composer.guard.is_none(),
            "an extension's operator cannot be in a branch"
        );
        let found = self.extensions.custom(code)?;
        let mut call = Call::new(found, &flexbuffer::settings(operator.custom_options)?)?;
        call.check_counts(operator.inputs.len(), operator.outputs.len())?;
        let tensors = operator
            .inputs
            .iter()
            .chain(&operator.outputs)
            .map(|&index| self.tensor(index));
        let tensors: Vec<_> = tensors.collect::<Result<_>>()?;

        // The file knows only how elements are stored, so the first kernel that stores them so wins.
        let types = &call.extension.manifest.types;
        let kernel = call.find_kernel(|port, wanted| match wanted {
            PortType::BuiltIn(element) => element.name() == tensors[port].type_name(),
            PortType::Own(index) => types[index].element.name() == tensors[port].type_name(),
        });
        let kernel = kernel
            .ok_or_else(|| call.no_kernel(tensors.iter().map(|it| it.type_name().to_owned())))?;
        let wanted: Vec<_> = call.port_types(kernel).collect();

        let (mut inputs, mut is_outdated) = (Vec::new(), false);
        for (port, &index) in operator.inputs.iter().enumerate() {
            let (value, tensor) = (self.value(index)?, tensors[port]);
            is_outdated |= self.has_changed(index, tensor, value);
            let found = self.made.composer.graph.ty(value);
            inputs.push(match wanted[port] {
                PortType::Own(index) if found.extension.is_none() => {
                    let ty = own_type(&call, index, tensor, found.shape.clone())?;
                    self.add(&tensor.name, Op::Retype, &[value], ty)?
                }
                _ => value,
            });
        }
        let (outputs, mut declared) = (&tensors[inputs.len()..], Vec::new());
        for ((output, tensor), wanted) in call
            .operator()
            .outputs
            .iter()
            .zip(outputs)
            .zip(&wanted[inputs.len()..])
        {
            let shape = stated_shape(output, tensor);
            let stand_in = shape.clone().unwrap_or(vec![1]);
            let ty = match *wanted {
                PortType::BuiltIn(_) => tensor.ty(stand_in)?,
                PortType::Own(index) => own_type(&call, index, tensor, stand_in)?,
            };
            let shape = match shape {
                _ if is_own_scalar(&ty) => Stated::Fixed,
                Some(_) if !is_outdated || output.rank == Some(0) => Stated::Fixed,
                _ if is_outdated => Stated::Outdated,
                _ => Stated::Open,
            };
            declared.push(Declared { ty, shape });
        }
        let results = call.infer(
            &self.made.composer.graph,
            &mut self.made.composer.folder,
            &inputs,
            declared,
        )?;
        let values = self
            .made
            .composer
            .add_node(Op::Extension(call), &inputs, results)?;
        for (tensor, &value) in outputs.iter().zip(&values) {
            check_declared(tensor, self.made.composer.graph.ty(value), is_outdated)?;
        }
        Ok(values)
    }

    /// Whether `input_shapes` made an operand differ from the one that the file's shapes are for.
    fn has_changed(&self, index: i32, tensor: &Tensor, value: Value) -> bool {
        let ty = self.made.composer.graph.ty(value);
        self.scope.resized.contains(&index)
            && !is_own_scalar(ty)
            && tensor.fixed_shape() != Ok(shape_in_file(ty))
    }
}

/// The file's shape for an output, if it counts. Converters write one even where they know none, so
/// such a shape gives way to the manifest, and stands where there is nothing better.
fn stated_shape(output: &Output, tensor: &Tensor) -> Option<Vec<usize>> {
    let has_better = output.rules() > 0 || output.counted;
    let stands = |shape: &Vec<usize>| !has_better && (!shape.is_empty() || output.rank == Some(0));
    tensor
        .settled_shape()
        .or_else(|| tensor.fixed_shape().ok().filter(stands))
}

/// A shape that is partly open still has a rank and its other dimensions. An outdated one has a rank.
fn check_declared(tensor: &Tensor, ty: &TensorType, is_outdated: bool) -> Result<()> {
    let declared = if tensor.shape_signature.is_empty() {
        &tensor.shape
    } else {
        &tensor.shape_signature
    };
    let shape = shape_in_file(ty);
    let has_rank = declared.is_empty() || declared.len() == shape.len();
    ensure!(
        is_own_scalar(ty) || (has_rank && (is_outdated || tensor.admits(&shape))),
        "the file gives {:?} the shape {declared:?}, but the operator gives it {}",
        tensor.name,
        if has_rank {
            format!("{shape:?}")
        } else {
            format!("the rank {}", shape.len())
        }
    );
    Ok(())
}

fn is_own_scalar(ty: &TensorType) -> bool {
    ty.extension.is_some() && ty.is_scalar()
}

/// An element of several numbers is one more dimension there.
fn shape_in_file(ty: &TensorType) -> Vec<usize> {
    ty.shape
        .iter()
        .copied()
        .chain((ty.width() > 1).then(|| ty.width()))
        .collect()
}

/// A tensor of the file as one of an extension's types. Its quantization sets the parameters
/// `scale` and `zero_point`, and an element of several numbers is its last dimension.
fn own_type(call: &Call, index: usize, tensor: &Tensor, shape: Vec<usize>) -> Result<TensorType> {
    tensor.check_ordinary()?;
    ensure_supported!(
        tensor.scales.len() <= 1,
        "tensor {:?} has a scale per channel",
        tensor.name
    );
    let scale = tensor
        .scales
        .first()
        .map(|&scale| ("scale", Constant::Float(scale.into())));
    let zero_point = tensor.zero_points.first().copied().unwrap_or(0);
    let zero_point = scale
        .as_ref()
        .map(|_| ("zero_point", Constant::Int(zero_point.into())));
    let settings: Vec<_> = scale
        .into_iter()
        .chain(zero_point)
        .map(|(name, it)| (name.to_owned(), it))
        .collect();
    let operand = Operand::new((call.extension.clone(), index), &settings);
    operand
        .and_then(|operand| operand.stored_as(shape))
        .map_err(|error| tensor.blame(error))
}
