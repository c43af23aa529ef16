//! Checks a shader against WebGPU's default limits, so that any adapter can make its pipeline.

use nnbake_gpu::limits::{
    MAX_BINDINGS, MAX_BUFFER_BYTES, MAX_WORKGROUP_MEMORY_BYTES, MAX_WORKGROUP_SIZE, MAX_WORKGROUPS,
};

use crate::kernels::Obstacle;
use crate::shader::Shader;
use crate::translate::ValidModule;

/// Checks that a buffer can hold each of these numbers of `bytes`.
pub fn check_buffers(mut bytes: impl Iterator<Item = usize>) -> Result<(), Obstacle> {
    if bytes.any(|bytes| bytes > MAX_BUFFER_BYTES) {
        let mebibytes = MAX_BUFFER_BYTES >> 20;
        return Err(format!("a tensor is past WebGPU's {mebibytes} MiB for a buffer").into());
    }
    Ok(())
}

/// Checks the buffers and the number of workgroups, which takes no parsing.
pub fn check_dispatch(shader: &Shader<'_>) -> Result<(), Obstacle> {
    let bindings = &shader.bindings;
    if bindings.len() > MAX_BINDINGS {
        return Err(format!("it needs more than WebGPU's {MAX_BINDINGS} buffers").into());
    }
    check_buffers(bindings.iter().map(|binding| binding.bytes()))?;
    let [columns, rows] = shader.workgroups;
    if columns.max(rows) as usize > MAX_WORKGROUPS {
        let why = format!("it needs more than WebGPU's {MAX_WORKGROUPS} workgroups in a dimension");
        return Err(why.into());
    }
    Ok(())
}

/// Checks what the shader's WGSL declares. `module` is that WGSL, parsed.
pub fn check_module(shader: &Shader<'_>, module: &ValidModule) -> Result<(), Obstacle> {
    let [x, y, z] = module.workgroup_size();
    if x as usize > MAX_WORKGROUP_SIZE || y != 1 || z != 1 {
        let why = format!("its workgroup is not one row of up to {MAX_WORKGROUP_SIZE} invocations");
        return Err(why.into());
    }
    if module.sizes_workgroup_memory_by_override() {
        return Err("an `override` sizes its workgroup memory".into());
    }
    let bytes: u64 = module.workgroup_memory().into_iter().map(u64::from).sum();
    let limit = MAX_WORKGROUP_MEMORY_BYTES as u64;
    if bytes > limit {
        let why = format!("it needs {bytes} bytes of workgroup memory, and WebGPU has {limit}");
        return Err(why.into());
    }
    let provided = shader.bindings.len() + usize::from(shader.reads_ranges);
    let is_provided =
        |used: naga::ResourceBinding| used.group == 0 && (used.binding as usize) < provided;
    if !module.bindings().all(is_provided) {
        return Err("its shader uses a binding that nnbake does not provide".into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shader::ShaderBuilder;

    /// The obstacle of a shader with these `declarations` and this `body` for each invocation.
    fn obstacle(declarations: &str, body: &str, workgroups: usize, size: usize) -> String {
        let mut shader = ShaderBuilder::new("test");
        shader.code.lines(declarations);
        shader
            .code
            .block("fn compute(group: u32, invocation: u32)", |code| {
                code.lines(body)
            });
        let shader = shader.for_each_workgroup(workgroups, size);
        let module = ValidModule::new(&shader.wgsl).unwrap();
        let checked = check_dispatch(&shader).and_then(|()| check_module(&shader, &module));
        checked.err().unwrap_or_default().into_owned()
    }

    #[test]
    fn workgroup_memory_counts_each_used_variable_in_whole_vectors() {
        let with = |words: usize| {
            let variables = format!(
                "var<workgroup> a: array<u32, {words}>;\nvar<workgroup> b: u32;
                var<workgroup> unused: array<u32, 9999>;"
            );
            obstacle(&variables, "a[invocation] = b;", 1, 1)
        };
        assert_eq!(with(4092), "");
        assert_eq!(
            with(4093),
            "it needs 16400 bytes of workgroup memory, and WebGPU has 16384"
        );
        let open = "override N = 9999;\nvar<workgroup> a: array<u32, N>;";
        assert!(obstacle(open, "a[invocation] = 1;", 1, 1).contains("override"));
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
