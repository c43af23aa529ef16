//! Wraps an extension's WGSL. `docs/extensions.md` has the contract.

use nnbake_compiler::extension::{Argument, Call, Constant, Roles};
use nnbake_compiler::ir::{Scalar, Value};

use super::{NodeLowering, Obstacle};
use crate::access::scalar_type;
use crate::expression::literal;
use crate::limits;
use crate::shader::{Shader, ShaderBuilder};
use crate::translate::ValidModule;
use crate::writer::emit;

const VERIFIED: &str = "the verifier accepted the call";

impl<'a> NodeLowering<'a> {
    /// nnbake's own kernels are sized to fit WebGPU's limits. An extension's WGSL may exceed them,
    /// and then its Rust kernel runs instead.
    pub(super) fn extension(&self, call: &'a Call) -> Result<Shader<'a>, Obstacle> {
        let shader = self.wrap_extension(call)?;
        // Invalid WGSL is no obstacle but an error, which the scheduler reports.
        if let Ok(module) = ValidModule::new(&shader.wgsl) {
            limits::check_module(&shader, &module)?;
        }
        Ok(shader)
    }

    fn wrap_extension(&self, call: &'a Call) -> Result<Shader<'a>, Obstacle> {
        let operator = call.operator();
        let results = Vec::from_iter(self.graph.results(self.id));
        let Roles { ports, length, .. } = call.roles(&self.graph.operands(self.id), &results);
        let port_types = &Vec::from_iter(ports.iter().map(|&port| self.graph.ty(port)));
        let kernel = call.kernel(port_types).expect(VERIFIED);
        let Some(path) = &kernel.wgsl else {
            return Err("its extension has no WGSL kernel for these types".into());
        };

        let mut shader = ShaderBuilder::new("extension");
        shader.extension_wgsl = &call.extension.wgsl[path];
        for (name, &value) in operator.ports().zip(&ports) {
            self.bind_port(&mut shader, name, value);
        }
        let arguments = call.arguments(port_types).expect(VERIFIED);
        for (index, (name, argument)) in kernel.arguments.iter().zip(arguments).enumerate() {
            let is_declared = name.ends_with(".shape") || kernel.arguments[..index].contains(name);
            if !is_declared && let Argument::Constant(value, ty) = argument {
                let text = constant(&value, ty)
                    .ok_or_else(|| format!("WGSL cannot hold this `{name}`"))?;
                shader.constant(&name.replace('.', "_"), text);
            }
        }
        self.define_fail(&mut shader, &kernel.failures);

        let output = ports[operator.inputs.len()];
        let elements = self.graph.ty(output).count();
        if operator.counted().is_none() {
            return Ok(shader.for_each_index("compute", elements));
        }
        self.define_counted(&mut shader, &operator.outputs[0].name, output, length);
        Ok(shader.for_each_index("nnbake_counted", elements))
    }

    /// Binds `NAME`, and defines `NAME_shape` unless the port is a scalar.
    fn bind_port(&self, shader: &mut ShaderBuilder<'a>, name: &str, value: Value) {
        self.bind(shader, name, value);
        let shape = &self.graph.ty(value).shape;
        if !shape.is_empty() {
            let extents: Vec<_> = shape.iter().map(|extent| format!("{extent}u")).collect();
            let array = format!("array({})", extents.join(", "));
            shader.constant(&format!("{name}_shape"), array);
        }
    }

    /// Defines `fail(reason)`. A number beyond the listed `reasons` reports a general failure.
    fn define_fail(&self, shader: &mut ShaderBuilder<'a>, reasons: &[String]) {
        shader.bind_status("nnbake_status");
        shader.failures.extend_from_slice(reasons);
        shader.failures.push("its shader failed".to_owned());
        let failure = format!("{} + min(reason, {})", self.first_failure, reasons.len());
        shader.code.block("fn fail(reason: u32)", |code| {
            emit!(code, "atomicMax(&nnbake_status[0], ~({failure}));");
        });
    }

    /// Defines `nnbake_counted`, which calls a `compute` that returns the number of values in
    /// `output`. It checks that number, stores it in `length` if there is one, and zeroes the
    /// output's tail.
    fn define_counted(
        &self,
        shader: &mut ShaderBuilder<'a>,
        name: &str,
        output: Value,
        length: Option<Value>,
    ) {
        let ty = self.graph.ty(output);
        let capacity = ty.count();
        let width = ty.width();
        let scalar = scalar_type(ty.element);
        let (comparison, reason) = match length {
            Some(_) => (">", "the number of values is beyond the output's capacity"),
            None => ("!=", "the number of values is not the output's size"),
        };
        let failure = self.first_failure + shader.failures.len();
        shader.failures.push(reason.to_owned());
        if let Some(length) = length {
            self.bind(shader, "nnbake_length", length);
        }
        shader
            .code
            .block("fn nnbake_counted(nnbake_index: u32)", |code| {
                code.lines("let nnbake_count = compute(nnbake_index);");
                code.block(format!("if nnbake_count {comparison} {capacity}"), |code| {
                    emit!(code, "atomicMax(&nnbake_status[0], ~{failure}u);");
                });
                if length.is_some() {
                    code.lines("if nnbake_index == 0 { nnbake_length[0] = i32(nnbake_count); }");
                }
                let condition = format!("nnbake_part < {width} && nnbake_index >= nnbake_count");
                code.block(
                    format!("for (var nnbake_part = 0u; {condition}; nnbake_part++)"),
                    |code| {
                        emit!(
                            code,
                            "{name}[nnbake_index * {width} + nnbake_part] = {scalar}();"
                        );
                    },
                );
            });
    }
}

/// A WGSL expression for an argument of the Rust type `ty`. `None` for text, an empty list and a
/// number that 32 bits cannot hold.
fn constant(value: &Constant, ty: &str) -> Option<String> {
    let float = |value: f64| {
        let value = value as f32;
        value.is_finite().then(|| literal(Scalar::Float(value)))
    };
    match *value {
        Constant::Bool(value) => Some(value.to_string()),
        Constant::Float(value) => float(value),
        Constant::Int(value) if ty.starts_with('f') => float(value as f64),
        Constant::Int(value) if ty.starts_with('u') => {
            Some(format!("{}u", u32::try_from(value).ok()?))
        }
        Constant::Int(value) => Some(literal(Scalar::Int(value.try_into().ok()?))),
        Constant::List(ref items) if !items.is_empty() => {
            let items: Option<Vec<_>> = items.iter().map(|item| constant(item, ty)).collect();
            Some(format!("array({})", items?.join(", ")))
        }
        Constant::List(_) | Constant::Text(_) => None,
    }
}
