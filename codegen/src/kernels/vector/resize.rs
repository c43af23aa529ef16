//! A bilinear resize of floats or bytes, from the map that defines it.

use nnbake_compiler::Result;
use nnbake_compiler::formulas::resize::bilinear;
use nnbake_compiler::ir::ElementType::{self, F32, I8, U8};
use nnbake_compiler::ir::{Graph, NodeId, Value};
use nnbake_runtime::kernels::{self, Extent, Neighbours};

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

/// A weight of 1, for bytes.
const ONE: i32 = 1 << kernels::Resize::WEIGHT_BITS;

struct Resize {
    node: NodeId,
    input: Value,
    /// Of the result.
    shape: [usize; 4],
    /// For each row, and then for each column.
    table: Vec<Neighbours>,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    Some(Box::new(Resize::recognize(site.graph, site.node)?))
}

/// Whether the kernel takes a node.
pub fn suits(graph: &Graph, id: NodeId) -> bool {
    Resize::recognize(graph, id).is_some()
}

impl Resize {
    fn recognize(graph: &Graph, node: NodeId) -> Option<Self> {
        let expr = graph.node(node).op.as_map()?;
        let [input, top, bottom, dy, left, right, dx] = graph.operands(node)[..] else {
            return None;
        };
        let result = graph.ty(node.into());
        let element = result.element;
        let shape @ [images, rows, columns, channels] = result.dimensions().ok()?;
        let source = graph.ty(input);
        let input_pixels = *source.shape.get(2)?;
        if ![F32, I8, U8].contains(&element)
            || source.element != element
            || source.shape != [images, 1, input_pixels, channels]
            || graph.has_ranged_port(node)
            || *expr != bilinear(element)
        {
            return None;
        }

        let rows = neighbours(graph, [top, bottom, dy], &[rows, 1, 1], element)?;
        let columns = neighbours(graph, [left, right, dx], &[columns, 1], element)?;
        let farthest = kernels::Resize::farthest_pixel(&rows, &columns);
        // The map would clamp an offset past the image.
        (farthest < input_pixels as u64).then(|| Self {
            node,
            input,
            shape,
            table: [rows, columns].concat(),
        })
    }
}

/// The kernel's table for one axis, from the map's three constants of this shape.
fn neighbours(
    graph: &Graph,
    tables: [Value; 3],
    shape: &[usize],
    element: ElementType,
) -> Option<Vec<Neighbours>> {
    let distance_type = if element == I8 { ElementType::I32 } else { F32 };
    let entries = |table: Value, element| {
        let ty = graph.ty(table);
        let data = graph.constant(table)?;
        (ty.element == element && ty.shape == shape).then(|| data.elements::<i32>())
    };
    let [first, second, distances] = tables;
    let first = entries(first, ElementType::I32)?;
    let second = entries(second, ElementType::I32)?;
    let distances = entries(distances, distance_type)?;
    let mut table = Vec::new();
    for ((&first, &second), &distance) in first.iter().zip(second).zip(distances) {
        let weight = match element {
            F32 => distance,
            I8 => byte_weight(distance, first == second)?,
            _ => byte_weight(exact_fixed_point(distance)?, first == second)?,
        };
        let [first, second] = [first, second].map(u32::try_from);
        table.push([first.ok()?, second.ok()?, weight.cast_unsigned()]);
    }
    Some(table)
}

/// A weight from 0 to 1, which keeps the result between its neighbours. Past an edge both of them are
/// the same pixel, so the distance does not matter.
fn byte_weight(distance: i32, is_one_pixel: bool) -> Option<i32> {
    if is_one_pixel && (-ONE / 2..=ONE).contains(&distance) {
        return Some(0);
    }
    (0..=ONE).contains(&distance).then_some(distance)
}

/// TFLite interpolates `u8` in floats. Those round nothing if every distance has few enough bits, and
/// fixed point then gives the same result.
fn exact_fixed_point(bits: i32) -> Option<i32> {
    /// A float's 24 bits hold the fractions of two distances, and the 10 whole bits of any sum.
    const FRACTION_BITS: i32 = 7;

    let distance = f32::from_bits(bits.cast_unsigned());
    let is_short = (distance * (1 << FRACTION_BITS) as f32).fract() == 0.0;
    is_short.then_some((distance * ONE as f32) as i32)
}

impl Kernel for Resize {
    fn needs(&self) -> Needs {
        let [_, _, columns, channels] = self.shape;
        Needs {
            scratch_bytes: Some(kernels::Resize::scratch_bytes(columns * channels)),
            writes_inside_border: true,
            ..Needs::default()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let [images, rows, columns, channels] = self.shape;
        let source = packer.graph.ty(self.input);
        let layer = kernels::Resize {
            input: packer.place(self.input),
            input_pixels: source.shape[2],
            output: packer.grid(self.node.into()),
            pixels: Extent {
                images,
                rows,
                columns,
            },
            channels,
            table: packer.store(&self.table),
            scratch: packer.scratch().start,
            is_unsigned: source.element == U8,
        };
        Ok(Action::Kernel(match source.element {
            F32 => call!(resize_f32(layer)),
            _ => call!(resize_8bit(layer)),
        }))
    }
}

descriptor!(Resize {
    input,
    input_pixels,
    output,
    pixels,
    channels,
    table,
    scratch,
    is_unsigned
});
