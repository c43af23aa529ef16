//! A plan as JSON, for a host in another language. `docs/gpu.md` describes the format.

use std::borrow::Cow;

use nnbake_compiler::ir::Value;
use nnbake_compiler::{Error, Result};
use nnbake_gpu::plan::{Buffer, Dispatch, Features, Plan, Stage, Transfer, Variant};
use serde_json::{Value as Json, json};

use crate::GpuProgram;
use crate::shader::ENTRY_POINT;
use crate::translate::ValidModule;
use crate::variants::feature_names;

const VERSION: u32 = 1;

impl GpuProgram {
    /// The manifest, for shader and weight files whose names start with `name`.
    pub fn manifest(&self, name: &str) -> Result<String> {
        let plan = &self.plan;
        if !plan.states.is_empty() {
            return Err(
                Error::unsupported("shaders alone cannot run this model: it has state")
                    .help("a `GpuModel` in Rust can keep it"),
            );
        }
        let [
            Stage::Gpu {
                uploads, downloads, ..
            },
        ] = &plan.stages[..]
        else {
            return Err(self.not_all_on_gpu());
        };
        if plan.has_ranges {
            return Err(
                Error::unsupported("shaders alone cannot run this model: it has ranges")
                    .help("give each dimension one size, or use a `GpuModel` in Rust"),
            );
        }
        let failures = plan.failures.iter().map(|[operator, layer, reason]| {
            json!({ "operator": operator, "layer": layer, "reason": reason })
        });
        let dispatches = crate::loops::listed_dispatches(plan)?.into_iter();
        let manifest = json!({
            "generator": "nnbake",
            "version": VERSION,
            "entry_point": ENTRY_POINT,
            "weights": format!("{name}.weights"),
            "inputs": self.ports_json(&self.graph.inputs(), &plan.inputs, uploads),
            "outputs": self.ports_json(&self.graph.outputs(), &plan.outputs, downloads),
            "shaders": self.shaders_json(name)?,
            "buffers": plan.buffers.iter().map(buffer_json).collect::<Json>(),
            "dispatches": dispatches.map(dispatch_json).collect::<Json>(),
            "status_buffer": Plan::STATUS,
            "failures": failures.collect::<Json>(),
        });
        Ok(format!("{manifest:#}\n"))
    }

    /// `tensors` has the host's tensor for each of the `ports`.
    fn ports_json(
        &self,
        ports: &[(&str, Value)],
        tensors: &[usize],
        transfers: &[Transfer],
    ) -> Json {
        let entries = ports.iter().zip(tensors).map(|(&(name, value), &tensor)| {
            let ty = self.graph.ty(value);
            let (scale, zero_point) = ty.per_tensor().unzip();
            let transfer = transfers.iter().find(|transfer| transfer.tensor == tensor);
            json!({
                "name": name,
                "type": ty.element.name(),
                "shape": ty.shape,
                "bytes": ty.bytes(),
                "scale": scale,
                "zero_point": zero_point,
                "buffer": transfer.map(|transfer| transfer.buffer),
            })
        });
        entries.collect()
    }

    /// The name and the WGSL of each shader and each variant that the manifest lists.
    pub fn shader_files(&self, name: &str) -> Vec<(String, &str)> {
        let baselines = self.plan.shaders.iter().enumerate();
        let baselines = baselines.map(|(shader, wgsl)| (shader, Features::default(), wgsl));
        let variants = self.plan.variants.iter();
        let variants = variants.map(|variant| (variant.shader, variant.features, &variant.wgsl));
        baselines
            .chain(variants)
            .map(|(shader, features, wgsl)| (self.file_name(name, shader, features), &**wgsl))
            .collect()
    }

    fn file_name(&self, name: &str, shader: usize, features: Features) -> String {
        let f16 = if features.shader_f16 { "_f16" } else { "" };
        let subgroups = if features.subgroups { "_subgroups" } else { "" };
        format!("{name}_{}{f16}{subgroups}", self.shaders[shader].name)
    }

    fn shaders_json(&self, name: &str) -> Result<Json> {
        let entry = |(index, wgsl): (usize, &Cow<'_, str>)| {
            let variants = self.plan.variants.iter();
            let variants = variants.filter(|variant| variant.shader == index);
            let variants = variants.map(|variant| self.variant_json(name, variant));
            Ok(json!({
                "name": self.file_name(name, index, Features::default()),
                "workgroup_size": [self.shaders[index].workgroup_size, 1, 1],
                "workgroup_memory": ValidModule::new(wgsl)?.workgroup_memory(),
                "variants": variants.collect::<Result<Json>>()?,
            }))
        };
        self.plan.shaders.iter().enumerate().map(entry).collect()
    }

    fn variant_json(&self, name: &str, variant: &Variant) -> Result<Json> {
        Ok(json!({
            "name": self.file_name(name, variant.shader, variant.features),
            "features": feature_names(variant.features),
            "workgroup_memory": ValidModule::new(&variant.wgsl)?.workgroup_memory(),
        }))
    }

    fn not_all_on_gpu(&self) -> Error {
        let why = match self.cpu_nodes().next() {
            Some(id) => self.why_on_cpu(id),
            None => "it has no layer".to_owned(),
        };
        Error::unsupported(format!("shaders alone cannot run this model: {why}"))
            .help("a `GpuModel` in Rust can mix the devices")
    }
}

fn buffer_json(buffer: &Buffer) -> Json {
    json!({ "bytes": buffer.bytes, "weights_offset": buffer.weights })
}

fn dispatch_json(dispatch: &Dispatch) -> Json {
    let bindings: Json = dispatch
        .bindings
        .iter()
        .map(|binding| json!({ "buffer": binding.buffer, "written": binding.is_written }))
        .collect();
    let [x, y] = dispatch.workgroups;
    json!({ "shader": dispatch.shader, "bindings": bindings, "workgroups": [x, y, 1] })
}
