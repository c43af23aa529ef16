//! Wraps an extension's WGSL. `docs/extensions.md` has the contract.

use nnbake_compiler::extension::{Argument, Call, Constant};
use nnbake_compiler::ir::{ElementType, Scalar};

use super::{Obstacle, Step};
use crate::access::number;
use crate::expression::literal;
use crate::limits;
use crate::shader::{Binding, Kernel, Shader, Source, emit};
use crate::translate::Parsed;

impl<'a> Step<'a> {
    /// Our own kernels are sized to fit WebGPU's limits. This text may not, and then its Rust runs instead.
    pub(super) fn extension(&self, call: &'a Call) -> Result<Kernel<'a>, Obstacle> {
        let kernel = self.wrap_extension(call)?;
        // Text that is not valid is an error, which the scheduler reports.
        if let Ok(parsed) = Parsed::new(&kernel.wgsl) {
            limits::check_shader(&kernel, &parsed)?;
        }
        Ok(kernel)
    }

    fn wrap_extension(&self, call: &'a Call) -> Result<Kernel<'a>, Obstacle> {
        let (operator, types) = (call.operator(), self.graph.port_types(self.id));
        let (ports, verified) = (
            &types[..operator.ports().count()],
            "the verifier accepted the call",
        );
        let kernel = call.kernel(ports).expect(verified);
        let path = kernel
            .wgsl
            .as_ref()
            .ok_or("its extension has no WGSL kernel for these types")?;

        let mut shader = Shader::new("extension");
        shader.foreign = &call.extension.wgsl[path];
        let mut values = self
            .graph
            .operands(self.id)
            .into_iter()
            .chain(self.graph.results(self.id));
        for (name, value) in operator.ports().zip(values.by_ref()) {
            self.bind(&mut shader, name, value);
            let extents: Vec<_> = self
                .graph
                .ty(value)
                .shape
                .iter()
                .map(|extent| format!("{extent}u"))
                .collect();
            if !extents.is_empty() {
                shader.constant(
                    &format!("{name}_shape"),
                    format_args!("array({})", extents.join(", ")),
                );
            }
        }
        let arguments = kernel
            .arguments
            .iter()
            .zip(call.arguments(ports).expect(verified));
        for (index, (name, argument)) in arguments.enumerate() {
            let is_new = !name.ends_with(".shape") && !kernel.arguments[..index].contains(name);
            if let (Argument::Constant(value, ty), true) = (argument, is_new) {
                let text = constant(&value, ty)
                    .ok_or_else(|| format!("WGSL cannot hold this `{name}`"))?;
                shader.constant(&name.replace('.', "_"), text);
            }
        }

        let (name, source) = ("nnbake_status".to_owned(), Source::Status);
        shader.bind(Binding {
            name,
            source,
            element: ElementType::U32,
            count: 1,
            is_written: true,
        });
        let (first, listed) = (self.earlier_failures, kernel.failures.len());
        shader.failures = [&kernel.failures[..], &["its shader failed".to_owned()]].concat();
        emit!(
            shader,
            "fn fail(reason: u32) {{ atomicMax(&nnbake_status[0], ~({first} + min(reason, {listed}))); }}"
        );

        let output = ports[operator.inputs.len()];
        if operator.counted().is_none() {
            return Ok(shader.for_each("compute", output.count()));
        }
        let (name, size, width) = (&operator.outputs[0].name, output.count(), output.width());
        let (test, reason, report) = match values.next() {
            Some(length) => {
                self.bind(&mut shader, "nnbake_length", length);
                let report = "if nnbake_index == 0 { nnbake_length[0] = i32(nnbake_count); }";
                (
                    ">",
                    "the number of values is beyond the output's capacity",
                    report,
                )
            }
            None => ("!=", "the number of values is not the output's size", ""),
        };
        emit!(
            shader,
            "fn nnbake_counted(nnbake_index: u32) {{
                let nnbake_count = compute(nnbake_index);
                if nnbake_count {test} {size} {{ atomicMax(&nnbake_status[0], ~{}u); }}
                {report}
                for (var nnbake_part = 0u; nnbake_part < {width} && nnbake_index >= nnbake_count; nnbake_part++) {{
                    {name}[nnbake_index * {width} + nnbake_part] = {}();
                }}
            }}",
            first + shader.failures.len(),
            number(output.element)
        );
        shader.failures.push(reason.to_owned());
        Ok(shader.for_each("nnbake_counted", size))
    }
}

/// `None` for text, an empty list and a number past 32 bits.
fn constant(value: &Constant, ty: &str) -> Option<String> {
    let float = |value: f64| {
        Some(value as f32)
            .filter(|it| it.is_finite())
            .map(Scalar::Float)
            .map(literal)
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
