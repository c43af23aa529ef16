//! A view that transposes matrices. A generated loop would read one element of each cache line.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{NodeId, Op};
use nnbake_compiler::nest::LoopNest;
use nnbake_runtime::kernels::{self, CopyLoop, TILE_BYTES};

use crate::descriptor::{call, descriptor};
use crate::kernels::common::loops;
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

/// LLVM interleaves fewer rows than this with shuffles of its own.
const MIN_SIDE: usize = 8;

struct Transpose<'a> {
    node: NodeId,
    /// For a result inside a border, whose rows may be too short for a tile.
    generated: Box<dyn Kernel + 'a>,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::View(_) = site.op else { return None };
    let nest = LoopNest::of(site.graph, site.node)?;
    matrix_loops(&nest, site.result.element.size())?;
    Some(Box::new(Transpose {
        node: site.node,
        generated: loops::select(site)?,
    }))
}

/// Two loops over whole matrices, and those over a result's rows and columns, for elements of `size`
/// bytes.
fn matrix_loops(nest: &LoopNest, size: usize) -> Option<[CopyLoop; 4]> {
    const ONCE: CopyLoop = CopyLoop {
        len: 1,
        input: 0,
        output: 0,
    };

    let mut loops = Vec::new();
    for (axis, &stride) in nest.operands[0].strides.iter().enumerate() {
        loops.push(CopyLoop {
            len: nest.extents[axis],
            input: usize::try_from(stride).ok()? * size,
            output: nest.steps[axis] * size,
        });
    }
    let columns = loops.pop()?;
    let rows = loops.remove(loops.iter().position(|axis| axis.input == size)?);
    let is_transposed = columns.output == size && columns.input > size;
    let fills_tiles = rows.len.min(columns.len) >= MIN_SIDE.max(TILE_BYTES / size);
    let [outer, inner] = match loops[..] {
        [] => [ONCE; 2],
        [only] => [ONCE, only],
        _ => loops.try_into().ok()?,
    };
    (matches!(size, 1 | 4) && is_transposed && fills_tiles).then_some([outer, inner, rows, columns])
}

impl Kernel for Transpose<'_> {
    fn needs(&self) -> Needs {
        self.generated.needs()
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let graph = packer.graph;
        let size = graph.ty(self.node.into()).element.size();
        let pitches = packer.pitches(self.node.into());
        let pitches = pitches.map(|pitches| [pitches.image, pitches.row]);
        let nest = LoopNest::with_pitches(graph, self.node, pitches).expect("it is a view");
        let Some([outer, inner, rows, columns]) = matrix_loops(&nest, size) else {
            return self.generated.pack(packer);
        };
        let read = &nest.operands[0];
        let layer = kernels::Transpose {
            input: packer.place(read.value),
            skipped: read.offset * size,
            output: packer.offset(self.node),
            batches: [outer, inner],
            rows,
            columns,
        };
        Ok(Action::Kernel(match size {
            1 => call!(transpose_8bit(layer)),
            _ => call!(transpose_32bit(layer)),
        }))
    }
}

descriptor!(CopyLoop { len, input, output });
descriptor!(Transpose {
    input,
    skipped,
    output,
    batches,
    rows,
    columns
});
