//! Other texts of a shader, for a device with optional features.
//!
//! A variant is the baseline with some passages replaced. So it has the same bindings and
//! workgroups, and costs nothing in the many shaders that placement and fusion only try out.

use nnbake_gpu::limits::MAX_WORKGROUP_MEMORY_BYTES;
use nnbake_gpu::plan::{Features, Plan};

use crate::shader::Shader;

const MULTIPLY_ADD_F16: &str = include_str!("multiply_add_f16.wgsl");

/// Best first.
const FEATURE_SETS: [Features; 3] = [
    Features {
        shader_f16: true,
        subgroups: true,
    },
    Features {
        shader_f16: true,
        subgroups: false,
    },
    Features {
        shader_f16: false,
        subgroups: true,
    },
];

/// As WebGPU spells them.
pub fn feature_names(features: Features) -> Vec<&'static str> {
    let f16 = features.shader_f16.then_some("shader-f16");
    let subgroups = features.subgroups.then_some("subgroups");
    f16.into_iter().chain(subgroups).collect()
}

impl Shader<'_> {
    /// Best first. The baseline uses `workgroup_bytes` of workgroup memory.
    pub fn variants(
        &self,
        allows_f16_products: bool,
        workgroup_bytes: usize,
    ) -> Vec<(Features, String)> {
        let products = definition(&self.wgsl, "multiply_add").filter(|_| allows_f16_products);
        let spans_bytes = (self.workgroup_size * size_of::<u32>()).next_multiple_of(16);
        let offered = Features {
            shader_f16: products.is_some(),
            subgroups: !self.subgroup_passages.is_empty()
                && workgroup_bytes + spans_bytes <= MAX_WORKGROUP_MEMORY_BYTES,
        };
        let text = |features: Features| {
            let mut wgsl = self.wgsl.clone();
            let mut header = format!("{}\n", Plan::UNGUARDED);
            if let Some(products) = products.filter(|_| features.shader_f16) {
                wgsl = wgsl.replace(products, MULTIPLY_ADD_F16.trim_end());
                header += "enable f16;\n";
            }
            if features.subgroups {
                for passage in &self.subgroup_passages {
                    wgsl = wgsl.replace(&passage.baseline, &passage.with_subgroups);
                }
                header += Plan::ENABLE_SUBGROUPS;
            }
            wgsl.replacen(Plan::UNGUARDED, header.trim_end(), 1)
        };
        let sets = FEATURE_SETS.into_iter();
        sets.filter(|&features| offered.contains(features))
            .map(|features| (features, text(features)))
            .collect()
    }
}

/// The text of a function. A blank line follows each, and none is inside.
fn definition<'a>(wgsl: &'a str, name: &str) -> Option<&'a str> {
    let start = wgsl.find(&format!("\nfn {name}("))? + 1;
    wgsl[start..].split("\n\n").next()
}
