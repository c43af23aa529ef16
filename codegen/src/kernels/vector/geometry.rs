//! The pixels of a layer, and where the kernels over panels find them.

use nnbake_compiler::ir::{LinearLayer, Value};
use nnbake_runtime::kernels::{Grid, Place};

use super::taps::Footprint;
use crate::kernels::packer::{Packer, dense_steps};

pub struct Geometry {
    /// Images, rows and columns of the result.
    pub pixels: [usize; 3],
    /// Where the window of each of those starts.
    pub input: Grid,
    pub output: Grid,
    pub residual: Option<Grid>,
    pub footprint: Footprint,
}

impl Geometry {
    /// As if no tensor were inside a border, and without places. It serves for choices, which come before the plan.
    pub fn dense(layer: &LinearLayer<'_>) -> Self {
        let mut grid = |value| Grid {
            place: Place::Arena(0),
            steps: steps(layer, value),
        };
        Self::new(layer, grid(layer.result()), &mut grid)
    }

    pub fn placed(layer: &LinearLayer<'_>, output: Grid, packer: &mut Packer<'_>) -> Self {
        Self::new(layer, output, &mut |value| grid(layer, value, packer))
    }

    fn new(layer: &LinearLayer<'_>, output: Grid, grid: &mut dyn FnMut(Value) -> Grid) -> Self {
        let mut input = grid(layer.input);
        let residual = layer.residual.map(grid);
        let [image, row, pixel] = input.steps;
        let Some(conv) = layer.conv else {
            // Each row is an image of one pixel, so that no two are joined and a NaN stays in its own.
            let footprint = Footprint {
                pixels: vec![0],
                pixel_bytes: pixel,
                advance: pixel,
                depthwise: false,
            };
            return Self {
                pixels: [layer.pixels(), 1, 1],
                input,
                output,
                residual,
                footprint,
            };
        };

        let shape = &layer.graph.ty(layer.result()).shape;
        let window = &conv.window;
        // A stride that is never taken may be any size.
        let stride = |axis: usize| {
            if shape[axis + 1] > 1 {
                window.stride[axis]
            } else {
                1
            }
        };
        input.steps = [image, row * stride(0), pixel * stride(1)];
        let tap = |y, x| y * window.dilation[0] * row + x * window.dilation[1] * pixel;
        let footprint = Footprint {
            pixels: (0..window.size[0])
                .flat_map(|y| (0..window.size[1]).map(move |x| tap(y, x)))
                .collect(),
            pixel_bytes: pixel,
            advance: input.steps[2],
            depthwise: conv.groups > 1,
        };
        Self {
            pixels: [shape[0], shape[1], shape[2]],
            input,
            output,
            residual,
            footprint,
        }
    }

    fn grids(&mut self) -> impl Iterator<Item = &mut Grid> {
        [&mut self.input, &mut self.output]
            .into_iter()
            .chain(&mut self.residual)
    }

    /// Takes `count` neighbours of a row for one pixel.
    pub fn join(&mut self, count: usize) {
        self.pixels[2] /= count;
        self.grids().for_each(|grid| grid.steps[2] *= count);
    }

    /// Exchanges rows and columns.
    pub fn transpose(&mut self) {
        self.pixels.swap(1, 2);
        self.grids().for_each(|grid| grid.steps.swap(1, 2));
    }

    /// Makes rows as long as the grids allow, since the kernel pays a little for each.
    pub fn merge_rows(&mut self) {
        for outer in [1, 0] {
            let columns = self.pixels[2];
            if columns == 1 {
                self.grids()
                    .for_each(|grid| grid.steps[2] = grid.steps[outer]);
            }
            if !self
                .grids()
                .all(|grid| grid.steps[outer] == columns * grid.steps[2])
            {
                return;
            }
            self.pixels[2] *= std::mem::replace(&mut self.pixels[outer], 1);
        }
    }
}

/// Where one of a layer's tensors is.
pub fn grid(layer: &LinearLayer<'_>, value: Value, packer: &mut Packer<'_>) -> Grid {
    match layer.conv {
        Some(_) => packer.grid(value),
        None => Grid {
            place: packer.place(value),
            steps: steps(layer, value),
        },
    }
}

fn steps(layer: &LinearLayer<'_>, value: Value) -> [usize; 3] {
    let ty = layer.graph.ty(value);
    if layer.conv.is_some() {
        dense_steps(ty)
    } else {
        [ty.bytes() / layer.pixels(); 3]
    }
}
