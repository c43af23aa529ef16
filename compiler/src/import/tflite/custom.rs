//! `CUSTOM` operators, which extensions provide.

use super::schema::{Operator, TensorInfo};
use super::variables::Variable;
use super::{Contents, TfliteImporter, flexbuffer};
use crate::Result;
use crate::error::{ensure, ensure_supported};
use crate::extension::{Call, Constant, Declared, Operand, Output, PortType, Stated};
use crate::ir::{Op, TensorType, Value};

impl<'a> TfliteImporter<'a> {
    pub(super) fn custom(&mut self, code: &str, operator: &Operator<'a>) -> Result<Vec<Contents>> {
        ensure_supported!(
            !code.starts_with("Flex"),
            "it is an operator of TensorFlow itself; convert the model with built-in operators only"
        );
        ensure_supported!(
            self.composer.open_bodies == 0,
            "an extension's operator cannot be in a branch or a loop"
        );
        let found = self.extensions.custom(code)?;
        let mut call = Call::new(found, &flexbuffer::settings(operator.custom_options)?)?;
        call.check_counts(operator.inputs.len(), operator.outputs.len())?;
        let mut tensors = Vec::new();
        for &index in operator.inputs.iter().chain(&operator.outputs) {
            tensors.push(self.tensor(index)?);
        }
        let port_types = choose_kernel(&call, &tensors)?;

        let mut inputs = Vec::new();
        let mut is_outdated = false;
        for (port, &index) in operator.inputs.iter().enumerate() {
            let mut value = self.value(index)?;
            let tensor = tensors[port];
            is_outdated |= self.has_changed(index, tensor, value);
            let found = self.composer.graph.ty(value);
            if let PortType::Own(own) = port_types[port]
                && found.extension.is_none()
            {
                let ty = own_type(&call, own, tensor, found.shape.clone())?;
                value = self.add(&tensor.name, Op::Retype, &[value], ty)?;
            }
            inputs.push(value);
        }
        let outputs = &tensors[inputs.len()..];
        let mut declared = Vec::new();
        for (position, output) in call.operator().outputs.iter().enumerate() {
            let port_type = port_types[inputs.len() + position];
            declared.push(declared_output(
                &call,
                output,
                outputs[position],
                port_type,
                is_outdated,
            )?);
        }

        let composer = &mut self.composer;
        let results = call.infer(&composer.graph, &mut composer.folder, &inputs, declared)?;
        let values = self.call_extension(call, inputs, results, operator.outputs[0])?;
        for (tensor, &value) in outputs.iter().zip(&values) {
            check_declared(tensor, self.composer.graph.ty(value), is_outdated)?;
        }
        Ok(values.into_iter().map(Contents::Value).collect())
    }

    /// Adds the node with its states, and returns its outputs. The first of those is `tensor`.
    fn call_extension(
        &mut self,
        call: Call,
        mut operands: Vec<Value>,
        mut results: Vec<TensorType>,
        tensor: i32,
    ) -> Result<Vec<Value>> {
        let subgraph = self.frame.index;
        let variable = |index| Variable::Extension {
            subgraph,
            tensor,
            index,
        };
        let output_count = results.len();
        let states = call.infer_states(&self.composer.graph, &operands, &results)?;
        for (index, ty) in states.into_iter().enumerate() {
            operands.push(self.read_variable(&variable(index), &|| Ok(ty.clone()))?);
            results.push(ty);
        }
        let op = Op::Extension(call);
        let mut values = self.composer.add_node(op, &operands, results)?;
        for (index, next) in values.drain(output_count..).enumerate() {
            self.write_variable(variable(index), next);
        }
        Ok(values)
    }

    /// Whether `input_shapes` made an operand differ from the one that the file's shapes are for.
    fn has_changed(&self, index: i32, tensor: &TensorInfo, value: Value) -> bool {
        let ty = self.composer.graph.ty(value);
        self.frame.resized.contains(&index)
            && !is_own_scalar(ty)
            && tensor.fixed_shape() != Ok(shape_in_file(ty))
    }
}

/// Returns the kernel's types for the inputs and then the outputs. The file knows only how elements
/// are stored, so the first kernel that stores them so wins.
fn choose_kernel(call: &Call, tensors: &[&TensorInfo]) -> Result<Vec<PortType>> {
    let types = &call.extension.manifest.types;
    let kernel = call.find_kernel(|port, wanted| match wanted {
        PortType::BuiltIn(element) => element.name() == tensors[port].type_name(),
        PortType::Own(index) => types[index].element.name() == tensors[port].type_name(),
    });
    match kernel {
        Some(kernel) => Ok(call.port_types(kernel).collect()),
        None => Err(call.no_kernel(tensors.iter().map(|tensor| tensor.type_name().to_owned()))),
    }
}

/// What the file says about an output. `is_outdated` means that an input has been resized.
fn declared_output(
    call: &Call,
    output: &Output,
    tensor: &TensorInfo,
    port_type: PortType,
    is_outdated: bool,
) -> Result<Declared> {
    let shape = stated_shape(output, tensor);
    let stand_in = shape.clone().unwrap_or(vec![1]);
    let ty = match port_type {
        PortType::BuiltIn(_) => tensor.ty(stand_in)?,
        PortType::Own(index) => own_type(call, index, tensor, stand_in)?,
    };
    let shape = match shape {
        _ if is_own_scalar(&ty) => Stated::Fixed,
        Some(_) if !is_outdated || output.rank == Some(0) => Stated::Fixed,
        _ if is_outdated => Stated::Outdated,
        _ => Stated::Open,
    };
    Ok(Declared { ty, shape })
}

/// The file's shape for an output, if it can be trusted. Converters write a shape even where they
/// know none, so an open one is used only if the manifest has no rule.
fn stated_shape(output: &Output, tensor: &TensorInfo) -> Option<Vec<usize>> {
    if let Some(shape) = tensor.closed_shape() {
        return Some(shape);
    }
    if output.rules() > 0 || output.counted {
        return None;
    }
    let shape = tensor.fixed_shape().ok()?;
    (!shape.is_empty() || output.rank == Some(0)).then_some(shape)
}

/// Compares an inferred shape with the file's: its rank, and unless it is outdated, the dimensions
/// that are not open.
fn check_declared(tensor: &TensorInfo, ty: &TensorType, is_outdated: bool) -> Result<()> {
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

/// In the file, an element of several numbers is one more dimension.
fn shape_in_file(ty: &TensorType) -> Vec<usize> {
    let mut shape = ty.shape.clone();
    if ty.width() > 1 {
        shape.push(ty.width());
    }
    shape
}

/// A tensor of the file as one of an extension's types. Its quantization sets the parameters
/// `scale` and `zero_point`, and an element of several numbers is its last dimension.
fn own_type(
    call: &Call,
    index: usize,
    tensor: &TensorInfo,
    shape: Vec<usize>,
) -> Result<TensorType> {
    tensor.check_supported()?;
    ensure_supported!(
        tensor.scales.len() <= 1,
        "tensor {:?} has a scale per channel",
        tensor.name
    );
    let mut settings = Vec::new();
    if let Some(&scale) = tensor.scales.first() {
        let zero_point = tensor.zero_points.first().copied().unwrap_or(0);
        settings.push(("scale".to_owned(), Constant::Float(scale.into())));
        settings.push(("zero_point".to_owned(), Constant::Int(zero_point.into())));
    }
    let operand = Operand::new((call.extension.clone(), index), &settings);
    operand
        .and_then(|operand| operand.stored_as(shape))
        .map_err(|error| tensor.in_error(error))
}
