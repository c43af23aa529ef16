//! WebGPU's default limits for compute. Every shader is checked against them at build time, and
//! they are all that a model asks of an adapter.

#![allow(missing_docs)]

/// The storage buffers of one shader.
pub const MAX_BINDINGS: usize = 8;
pub const MAX_BUFFER_BYTES: usize = 128 << 20;
pub const MAX_WORKGROUP_MEMORY_BYTES: usize = 16 << 10;
/// The invocations of one workgroup, which all lie along its first dimension.
pub const MAX_WORKGROUP_SIZE: usize = 256;
/// The workgroups in one dimension of a dispatch.
pub const MAX_WORKGROUPS: usize = 65535;
