//! A lookup or a flip whose result lies inside a border.

use nnbake_compiler::ir::{NodeId, Value};
use nnbake_runtime::kernels::LookupImages;
use nnbake_runtime::simd::VECTOR_BYTES;

use crate::descriptor::{Call, call, descriptor};
use crate::kernels::kernel::Site;
use crate::kernels::packer::Packer;

/// Whether the result may lie there. It then cannot overwrite its operand, which costs memory.
pub fn suits(site: &Site<'_, '_>) -> bool {
    let [_, _, columns, channels] = site.result.shape[..] else {
        return false;
    };
    columns * channels >= VECTOR_BYTES
        && !site.result.is_ranged()
        && !site.target.wants_smallest_arena()
}

/// `None` if the result has come to be dense.
pub fn pack(
    node: NodeId,
    input: Value,
    table: Option<usize>,
    packer: &mut Packer<'_>,
) -> Option<Call> {
    packer.pitches(node.into())?;
    let [images, rows, columns, channels] = packer.graph.ty(node.into()).dimensions().ok()?;
    Some(call!(lookup_images_8bit(LookupImages {
        input: packer.place(input),
        output: packer.grid(node.into()),
        images,
        rows,
        len: columns * channels,
        table,
    })))
}

descriptor!(LookupImages {
    input,
    output,
    images,
    rows,
    len,
    table
});
