//! The pixels of a layer, and where the kernels over panels find them.

use std::mem;

use nnbake_compiler::ir::{LinearLayer, Size, Value, Window};
use nnbake_runtime::kernels::{Extent, Grid, Place, Strides};

use super::taps::Footprint;
use crate::descriptor::Call;
use crate::kernels::packer::{Packer, dense_strides};

pub struct Geometry {
    /// Of the result.
    pub pixels: Extent,
    /// Where the window of each of those starts.
    pub input: Grid,
    pub output: Grid,
    pub residual: Option<Grid>,
    pub footprint: Footprint,
}

impl Geometry {
    /// For `select`, which comes before the plan: no tensor has a place yet, or a border around it.
    pub fn unplaced(layer: &LinearLayer<'_>) -> Self {
        let grid = |value| Grid {
            place: Place::Arena(0),
            strides: unbordered_strides(layer, value),
        };
        let output = grid(layer.result());
        Self::new(layer, grid(layer.input), output, layer.residual.map(grid))
    }

    pub fn placed(layer: &LinearLayer<'_>, output: Grid, packer: &mut Packer<'_>) -> Self {
        let input = grid(layer, layer.input, packer);
        let residual = layer.residual.map(|value| grid(layer, value, packer));
        Self::new(layer, input, output, residual)
    }

    /// `input` has the strides of the input's own pixels.
    fn new(layer: &LinearLayer<'_>, mut input: Grid, output: Grid, residual: Option<Grid>) -> Self {
        let window = layer.conv.map_or(Window::POINTWISE, |conv| conv.window);
        let pixels = match layer.conv {
            Some(_) => extent(&layer.graph.ty(layer.result()).shape),
            // Each row of a matrix is an image of one pixel. No two are then joined, which would
            // let a NaN in one reach the other's results.
            None => Extent {
                images: layer.pixels(),
                rows: 1,
                columns: 1,
            },
        };
        let input_strides = input.strides;
        // A stride that is never taken may be large enough to overflow.
        let [row_stride, column_stride] = window.stride;
        if pixels.rows > 1 {
            input.strides.row *= row_stride;
        }
        if pixels.columns > 1 {
            input.strides.pixel *= column_stride;
        }
        let footprint = Footprint {
            pixel_offsets: window_offsets(&window, input_strides),
            pixel_bytes: input_strides.pixel,
            window_step: input.strides.pixel,
            is_depthwise: layer.conv.is_some_and(|conv| conv.groups > 1),
        };
        Self {
            pixels,
            input,
            output,
            residual,
            footprint,
        }
    }

    fn strides(&mut self) -> impl Iterator<Item = &mut Strides> {
        let grids = [&mut self.input, &mut self.output].into_iter();
        grids
            .chain(&mut self.residual)
            .map(|grid| &mut grid.strides)
    }

    /// Makes one pixel of every `count` neighbours in a row.
    pub fn join(&mut self, count: usize) {
        self.pixels.columns /= count;
        for strides in self.strides() {
            strides.pixel *= count;
        }
    }

    /// Exchanges rows and columns.
    pub fn transpose(&mut self) {
        mem::swap(&mut self.pixels.rows, &mut self.pixels.columns);
        for strides in self.strides() {
            mem::swap(&mut strides.row, &mut strides.pixel);
        }
    }

    /// Describes the same pixels in as few rows as the grids allow, since the kernel pays a little
    /// for each row.
    pub fn merge_rows(&mut self) {
        if !self.merge_into_rows(self.pixels.rows, |strides| strides.row) {
            return;
        }
        self.pixels.rows = 1;
        if self.merge_into_rows(self.pixels.images, |strides| strides.image) {
            self.pixels.images = 1;
        }
    }

    /// Makes rows `len` times as long, if in every grid the `stride` of an outer axis leads to
    /// where a row would go on. Returns whether it did.
    fn merge_into_rows(&mut self, len: usize, stride: fn(&Strides) -> usize) -> bool {
        let columns = self.pixels.columns;
        if columns == 1 {
            // No step is taken along such a row, so its stride is free to choose.
            for strides in self.strides() {
                strides.pixel = stride(strides);
            }
        }
        let is_seamless = self
            .strides()
            .all(|strides| stride(strides) == columns * strides.pixel);
        if is_seamless {
            self.pixels.columns *= len;
        }
        is_seamless
    }
}

/// Has each run work out the pixels and the strides of a convolution whose rows are not merged.
/// `result` is the layer's, or its activation's.
pub fn sized_images(
    call: Call,
    layer: &LinearLayer<'_>,
    result: Value,
    joined_pixels: usize,
    packer: &Packer<'_>,
) -> Call {
    let ty = layer.graph.ty(result);
    let columns = ty.size(2).div_floor(joined_pixels as i64);
    let mut call = call
        .sized("pixels.images", ty.size(0))
        .sized("pixels.rows", ty.size(1))
        .sized("pixels.columns", columns);
    if let (Some([image, row]), Some(conv)) = (packer.ranged_pitches(layer.input), layer.conv) {
        assert!(
            conv.window.size[0] == 1 || !row.is_ranged(),
            "the taps have a fixed pitch"
        );
        let row_step = if ty.shape[1] > 1 {
            row * conv.window.stride[0]
        } else {
            Size::ZERO
        };
        call = call
            .sized("input.strides.image", image)
            .sized("input.strides.row", row_step);
    }
    if let Some(residual) = layer.residual {
        call = packer.sized_grid(call, "residual.grid", residual);
    }
    packer.sized_grid(call, "output", result)
}

/// The pixels of a tensor with the shape `[images, rows, columns, channels]`.
pub fn extent(shape: &[usize]) -> Extent {
    let &[images, rows, columns, _] = shape else {
        unreachable!("a batch of images has four axes")
    };
    Extent {
        images,
        rows,
        columns,
    }
}

/// The distance of each pixel of a window from its first, row by row, in images with `strides`.
pub fn window_offsets(window: &Window, strides: Strides) -> Vec<usize> {
    let [height, width] = window.size;
    let [row_dilation, column_dilation] = window.dilation;
    let mut offsets = Vec::with_capacity(height * width);
    for y in 0..height {
        for x in 0..width {
            offsets.push(y * row_dilation * strides.row + x * column_dilation * strides.pixel);
        }
    }
    offsets
}

/// Where one of a layer's tensors is.
pub fn grid(layer: &LinearLayer<'_>, value: Value, packer: &mut Packer<'_>) -> Grid {
    match layer.conv {
        Some(_) => packer.grid(value),
        None => Grid {
            place: packer.place(value),
            strides: unbordered_strides(layer, value),
        },
    }
}

fn unbordered_strides(layer: &LinearLayer<'_>, value: Value) -> Strides {
    let ty = layer.graph.ty(value);
    if layer.conv.is_some() {
        return dense_strides(ty);
    }
    let row_bytes = ty.bytes() / layer.pixels();
    Strides {
        image: row_bytes,
        row: row_bytes,
        pixel: row_bytes,
    }
}
