//! A plan as JSON, for a host in another language. `docs/gpu.md` describes the format.

use nnbake_compiler::ir::Value;
use nnbake_compiler::placement::Device;
use nnbake_compiler::{Error, Result};
use nnbake_gpu::plan::{Dispatch, Plan, Stage};
use serde_json::json;

use crate::GpuProgram;
use crate::shader::ENTRY_POINT;
use crate::translate::Parsed;

const VERSION: u32 = 1;

impl GpuProgram {
    /// The names of the files that it lists start with `name`.
    pub fn manifest(&self, name: &str) -> Result<String> {
        let (graph, plan) = (&self.graph, &self.plan);
        let [
            Stage::Gpu {
                uploads, downloads, ..
            },
        ] = &plan.stages[..]
        else {
            return Err(self.not_alone());
        };
        if !plan.states.is_empty() {
            return Err(
                Error::unsupported("shaders alone cannot run this model: it has state")
                    .help("a `GpuModel` in Rust can keep it"),
            );
        }
        let ports = |ports: Vec<(&str, Value)>, tensors: &[usize], transfers: &[(usize, usize)]| {
            let port = |(&(name, value), tensor): (&(&str, Value), &usize)| {
                let (ty, buffer) = (
                    graph.ty(value),
                    transfers.iter().find(|it| it.0 == *tensor).map(|it| it.1),
                );
                let (scale, zero_point) = ty.per_tensor().unzip();
                json!({
                    "name": name, "type": ty.element.name(), "shape": ty.shape, "bytes": ty.bytes(),
                    "scale": scale, "zero_point": zero_point, "buffer": buffer,
                })
            };
            ports.iter().zip(tensors).map(port).collect::<Vec<_>>()
        };
        let shaders = self.shaders.iter().zip(&plan.shaders).map(|(info, wgsl)| {
            let (size, memory) = ([info.workgroup_size, 1, 1], Parsed::new(wgsl)?.workgroup_memory());
            Ok(json!({ "name": format!("{name}_{}", info.name), "workgroup_size": size, "workgroup_memory": memory }))
        });
        let dispatch = |Dispatch {
                            shader,
                            bindings,
                            workgroups: [x, y],
                        }: &Dispatch| {
            let bindings = bindings
                .iter()
                .map(|(buffer, written)| json!({ "buffer": buffer, "written": written }));
            json!({ "shader": shader, "bindings": bindings.collect::<Vec<_>>(), "workgroups": [x, y, 1] })
        };
        let buffers = plan
            .buffers
            .iter()
            .map(|it| json!({ "bytes": it.bytes, "weights_offset": it.weights }));
        let failures = plan.failures.iter().map(
            |[operator, layer, reason]| json!({ "operator": operator, "layer": layer, "reason": reason }),
        );
        let manifest = json!({
            "generator": "nnbake",
            "version": VERSION,
            "entry_point": ENTRY_POINT,
            "weights": format!("{name}.weights"),
            "inputs": ports(graph.inputs(), &plan.inputs, uploads),
            "outputs": ports(graph.outputs(), &plan.outputs, downloads),
            "shaders": shaders.collect::<Result<Vec<_>>>()?,
            "buffers": buffers.collect::<Vec<_>>(),
            "dispatches": plan.dispatches.iter().map(dispatch).collect::<Vec<_>>(),
            "status_buffer": Plan::STATUS,
            "failures": failures.collect::<Vec<_>>(),
        });
        Ok(format!("{manifest:#}\n"))
    }

    fn not_alone(&self) -> Error {
        let on_cpu = self
            .partition
            .stages
            .iter()
            .filter(|stage| stage.device == Device::Cpu);
        let first = on_cpu.flat_map(|stage| &stage.steps).next();
        let why = first.map_or("it has no layer".to_owned(), |&id| self.explain(id));
        Error::unsupported(format!("shaders alone cannot run this model: {why}"))
            .help("a `GpuModel` in Rust can mix the devices")
    }
}
