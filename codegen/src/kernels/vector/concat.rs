//! A concatenation along an inner axis, whose parts take turns in the result.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{NodeId, Op, Value};
use nnbake_runtime::kernels::{Extent, Grid, Part, Place, Strides};

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::{Action, Pitches};

struct Concat {
    node: NodeId,
    axis: usize,
    needs: Needs,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Concat { axis } = *site.op else {
        return None;
    };
    // Parts that are one run each are mostly made in place.
    if site.result.around(axis)[0] == 1 {
        return None;
    }
    let joins_channels = axis == 3 && site.result.shape.len() == 4;
    Some(Box::new(Concat {
        node: site.node,
        axis,
        needs: Needs {
            writes_inside_border: joins_channels,
            reads_inside_border: joins_channels,
            reads_borrowed: true,
            ..Needs::default()
        },
    }))
}

impl Kernel for Concat {
    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let graph = packer.graph;
        let result = self.node.into();
        let operands = graph.operands(self.node);
        let ty = graph.ty(result);
        let has_gaps = |&value: &Value| packer.pitches(value).is_some();
        let pixels = match ty.shape[..] {
            [images, rows, columns, _] if operands.iter().chain([&result]).any(has_gaps) => {
                Extent {
                    images,
                    rows,
                    columns,
                }
            }
            _ => Extent {
                images: 1,
                rows: 1,
                columns: ty.around(self.axis)[0],
            },
        };

        let (_, output_strides) = self.runs(result, pixels, packer);
        let mut offset = packer.offset(result);
        let mut parts = Vec::new();
        for operand in operands {
            let (len, strides) = self.runs(operand, pixels, packer);
            parts.push(Part {
                input: Grid {
                    place: packer.place(operand),
                    strides,
                },
                output: Grid {
                    place: Place::Arena(offset),
                    strides: output_strides,
                },
                pixels,
                len,
            });
            offset += len;
        }
        Ok(Action::Kernel(call!(concat(parts))))
    }
}

impl Concat {
    /// The bytes that a part or the result has for each of `pixels`, and where those are.
    fn runs(&self, value: Value, pixels: Extent, packer: &Packer<'_>) -> (usize, Strides) {
        let ty = packer.graph.ty(value);
        let [count, ..] = ty.around(self.axis);
        let len = ty.bytes() / count;
        // A part of one run is repeated.
        let pixel = if count == 1 { 0 } else { len };
        let dense = Pitches {
            image: pixels.rows * pixels.columns * pixel,
            row: pixels.columns * pixel,
        };
        let Pitches { image, row } = packer.pitches(value).filter(|_| count > 1).unwrap_or(dense);
        (len, Strides { image, row, pixel })
    }
}

descriptor!(Part {
    input,
    output,
    pixels,
    len
});
