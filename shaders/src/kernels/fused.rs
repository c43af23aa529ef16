//! Accessors for the tensors within a [step](crate::fusion), which have no buffer. A kernel calls
//! them as it does [those of a binding](crate::access), and so knows nothing of fusion.

use nnbake_compiler::ir::NodeId;

use super::NodeLowering;
use super::depthwise::Depthwise;
use crate::access::{quad_type, saturate, scalar_type};
use crate::shader::ShaderBuilder;
use crate::writer::emit;

impl<'a> NodeLowering<'a> {
    /// Defines the loads of `name`, for the result of another node of this step.
    pub(super) fn define_fused_loads(
        &self,
        shader: &mut ShaderBuilder<'a>,
        name: &str,
        id: NodeId,
    ) {
        let producer = Self { id, ..*self };
        if id != self.step.main {
            let depthwise = Depthwise::of(self.graph, id).and_then(|layer| layer.fused());
            let defined = match depthwise {
                Some(depthwise) => producer.define_depthwise(shader, name, &depthwise),
                None => producer.define_elementwise(shader, name).map(drop),
            };
            defined.expect("the node is placed on the GPU");
            shader.offer(&format!(
                "fn {name}_word(quad: u32) -> u32 {{ return pack_low_bytes({name}_quad(quad)); }}
                fn {name}_words(index: u32) -> vec4<u32> {{
                    let low = vec2({name}_word(index * 4), {name}_word(index * 4 + 1));
                    return vec4(low, {name}_word(index * 4 + 2), {name}_word(index * 4 + 3));
                }}"
            ));
            return;
        }
        // The nodes that follow a kernel read only the elements that it is storing.
        let element = producer.result_type().element;
        let (quad, scalar) = (quad_type(element), scalar_type(element));
        shader.offer(&format!(
            "fn {name}_quad(quad: u32) -> {quad} {{ return computed; }}
            fn {name}_gather(indices: vec4<u32>) -> {quad} {{ return computed; }}
            fn {name}_at(index: u32) -> {scalar} {{ return computed.x; }}"
        ));
    }

    /// Defines the stores of `name`, which pass this node's results to the nodes that follow it.
    pub(super) fn define_fused_stores(&self, shader: &mut ShaderBuilder<'a>, name: &str) {
        let last = self.step.last();
        self.define_fused_loads(shader, "result", last);
        self.bind_buffer(shader, "stored", last.into());

        let element = self.result_type().element;
        let (quad, scalar) = (quad_type(element), scalar_type(element));
        let values = saturate("values", element);
        emit!(shader.code, "var<private> computed: {quad};");
        shader.offer(&format!(
            "fn set_{name}_quad(quad: u32, values: {quad}) {{
                computed = {values};
                set_stored_quad(quad, result_quad(quad));
            }}
            fn set_{name}_run(first: u32, count: u32, values: {quad}) {{
                computed = {values};
                set_stored_run(first, count, result_gather(quad_indices(first, first + count - 1)));
            }}
            fn set_{name}_at(index: u32, value: {scalar}) {{
                let values = vec4(value);
                computed = {values};
                set_stored_at(index, result_at(index));
            }}"
        ));
    }
}
