//! Checks a kernel against WebGPU's default limits, so that its pipeline can be made on any adapter.

use nnbake_compiler::placement::MAX_GPU_BUFFER_BYTES;
use nnbake_gpu::limits::{
    BINDINGS, BUFFER_BYTES, WORKGROUP_MEMORY_BYTES, WORKGROUP_SIZE, WORKGROUPS,
};

use crate::kernels::Obstacle;
use crate::shader::Kernel;
use crate::translate::Parsed;

// The passes keep what they make within the same limit.
const _: () = assert!(MAX_GPU_BUFFER_BYTES == BUFFER_BYTES);

/// The limits that concern the buffers and the dispatch.
pub fn check_dispatch(kernel: &Kernel<'_>) -> Result<(), Obstacle> {
    if kernel.bindings.len() > BINDINGS {
        return Err(format!("it needs more than WebGPU's {BINDINGS} buffers").into());
    }
    if kernel
        .bindings
        .iter()
        .any(|binding| binding.bytes() > BUFFER_BYTES)
    {
        return Err(format!(
            "a tensor is past WebGPU's {} MiB for a buffer",
            BUFFER_BYTES >> 20
        )
        .into());
    }
    if kernel
        .workgroups
        .iter()
        .any(|&count| count as usize > WORKGROUPS)
    {
        return Err(
            format!("it needs more than WebGPU's {WORKGROUPS} workgroups in a dimension").into(),
        );
    }
    Ok(())
}

/// The limits that concern the shader's text.
pub fn check_shader(kernel: &Kernel<'_>, shader: &Parsed) -> Result<(), Obstacle> {
    let [lanes, rows, layers] = shader.workgroup_size();
    if lanes as usize > WORKGROUP_SIZE || [rows, layers] != [1, 1] {
        return Err(
            format!("its workgroup is not one row of up to {WORKGROUP_SIZE} invocations").into(),
        );
    }
    if shader.sizes_workgroup_memory_by_override() {
        return Err("an `override` sizes its workgroup memory".into());
    }
    let memory: u64 = shader.workgroup_memory().into_iter().map(u64::from).sum();
    if memory > WORKGROUP_MEMORY_BYTES as u64 {
        return Err(format!(
            "it needs {memory} bytes of workgroup memory, and WebGPU has {WORKGROUP_MEMORY_BYTES}"
        )
        .into());
    }
    let is_bound =
        |it: naga::ResourceBinding| it.group == 0 && (it.binding as usize) < kernel.bindings.len();
    if !shader.bindings().all(is_bound) {
        return Err("its shader uses a binding that nnbake does not provide".into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shader::Shader;

    /// What stands in the way of a kernel with these `declarations`, and this `body` for each lane.
    fn obstacle(declarations: &str, body: &str, blocks: usize, lanes: usize) -> String {
        let mut shader = Shader::new("test");
        shader.append(&format!(
            "{declarations}\nfn compute(block: u32, lane: u32) {{ {body} }}"
        ));
        let kernel = shader.in_workgroups(blocks, lanes);
        let checked = check_dispatch(&kernel)
            .and_then(|()| check_shader(&kernel, &Parsed::new(&kernel.wgsl).unwrap()));
        checked.err().unwrap_or_default().into_owned()
    }

    #[test]
    fn workgroup_memory_counts_each_used_variable_in_whole_vectors() {
        let with = |words: usize| {
            let variables = format!(
                "var<workgroup> a: array<u32, {words}>;\nvar<workgroup> b: u32;
                var<workgroup> unused: array<u32, 9999>;"
            );
            obstacle(&variables, "a[lane] = b;", 1, 1)
        };
        assert_eq!(with(4092), "");
        assert_eq!(
            with(4093),
            "it needs 16400 bytes of workgroup memory, and WebGPU has 16384"
        );
        let open = "override N = 9999;\nvar<workgroup> a: array<u32, N>;";
        assert!(obstacle(open, "a[lane] = 1;", 1, 1).contains("override"));
    }

    #[test]
    fn invocations_workgroups_and_bindings_are_limited() {
        assert_eq!(obstacle("", "", 65535 * 65535, 256), "");
        assert!(obstacle("", "", 1, 257).contains("256 invocations"));
        assert!(obstacle("", "", 65535 * 65535 + 1, 1).contains("65535 workgroups"));
        let foreign = "@group(1) @binding(0) var<storage, read_write> own: u32;";
        assert!(obstacle(foreign, "own = 1;", 1, 1).contains("does not provide"));
    }
}
