//! A 3×3 convolution of floats at stride 1 by Winograd's F(4,3), with a quarter of the products.
//!
//! Each 6×6 *patch* of the input is transformed, each of its 36 *positions* goes through a matrix
//! product of its own, and the results are transformed back into 4×4 pixels.

use core::marker::PhantomData;

use super::activation::Activator;
use super::column::Column;
use super::epilogue::{Destination, Epilogue, FloatEpilogue};
use super::product::DenseFloats;
use crate::kernels::{Grid, product};
use crate::memory::{Memory, Place};
use crate::simd::{self, Kernel, LANES, Registers, Simd, VECTOR_BYTES};

/// Patches that are transformed together, and share one pass over the weights.
const BAND: usize = 12;
const POSITIONS: usize = 36;

/// A layer with whole panels of channels, and at least 4×4 pixels. At an edge, the last patch
/// overlaps the one before.
#[derive(Clone, Copy, Debug)]
pub struct Winograd {
    /// Images, rows and columns of the output.
    pub pixels: [usize; 3],
    /// Of the input and the output.
    pub channels: [usize; 2],
    /// Two rows and two columns more than the output.
    pub input: Grid,
    /// Where each output pixel goes.
    pub output: Grid,
    /// The arena offset of [`Self::scratch_bytes`].
    pub scratch: usize,
    /// The offset among the constants of a tap for each input channel.
    pub taps: usize,
    /// The offset among the constants of each position's panels. Each follows a header of zeros.
    pub panels: usize,
    /// The offset among the constants of the layer's biases.
    pub biases: usize,
    /// What becomes of the sums.
    pub epilogue: FloatEpilogue,
}

impl Winograd {
    /// The transforms interpolate at 0, plus and minus each of these, and infinity. They lose less
    /// precision than the textbook's 1 and 2.
    pub const POINTS: [f32; 2] = [0.625, 1.5];

    /// The working memory for these input and output channels.
    pub fn scratch_bytes(channels: [usize; 2]) -> usize {
        product([
            POSITIONS,
            plane_bytes(channels[0]).saturating_add(plane_bytes(channels[1])),
        ])
    }
}

/// One position of a band. The extra vector keeps the 36 planes out of each other's cache sets.
fn plane_bytes(channels: usize) -> usize {
    product([BAND, channels, 4]).saturating_add(VECTOR_BYTES)
}

/// Runs a [`Winograd`].
pub fn winograd_f32(layer: &Winograd, memory: &mut Memory<'_>) {
    let ([images, rows, columns], [inputs, outputs]) = (layer.pixels, layer.channels);
    assert!(
        rows >= 4
            && columns >= 4
            && layer
                .channels
                .iter()
                .all(|&count| count > 0 && count % LANES == 0)
    );
    let taps = memory.table::<u32>(layer.taps, inputs);
    assert!(taps.iter().copied().fold(0, u32::max) as usize <= 4 * (inputs - 1));
    let (window, pixel_bytes) = (
        [images, rows.saturating_add(2), columns.saturating_add(2)],
        product([outputs, 4]),
    );
    let scratch = memory.target(layer.scratch, Winograd::scratch_bytes(layer.channels));
    simd::run(Checked {
        layer: *layer,
        taps,
        input: layer.input.source(memory, window, 4 * inputs),
        output: layer.output.target(memory, layer.pixels, pixel_bytes),
        residual: layer.epilogue.residual().map_or(core::ptr::null(), |grid| {
            grid.source(memory, layer.pixels, pixel_bytes)
        }),
        panels: memory.source(
            Place::Constant(layer.panels),
            product([POSITIONS, inputs + 1, pixel_bytes]),
        ),
        biases: memory.source(Place::Constant(layer.biases), pixel_bytes),
        activator: layer
            .epilogue
            .activation
            .map(|function| Activator::new(function, outputs, memory)),
        planes: [
            scratch,
            scratch.wrapping_add(POSITIONS * plane_bytes(inputs)),
        ],
    });
}

/// A layer whose pointers are good for all of it.
#[derive(Clone, Copy)]
struct Checked<'a> {
    layer: Winograd,
    taps: &'a [u32],
    input: *const u8,
    output: *mut u8,
    residual: *const u8,
    panels: *const u8,
    biases: *const u8,
    activator: Option<Activator>,
    /// The transformed inputs of a band, and their products.
    planes: [*mut u8; 2],
}

impl Kernel for Checked<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let [images, rows, columns] = self.layer.pixels;
        let starts = |extent: usize| {
            (0..extent)
                .step_by(4)
                .map(move |start| start.min(extent - 4))
        };
        let mut patches = (0..images).flat_map(|image| {
            starts(rows)
                .flat_map(move |row| starts(columns).map(move |column| [image, row, column]))
        });
        let mut band = [[0; 3]; BAND];
        loop {
            let len = band
                .iter_mut()
                .zip(&mut patches)
                .map(|(slot, patch)| *slot = patch)
                .count();
            if len == 0 {
                return;
            }
            self.transform_inputs(simd, &band[..len]);
            let (mut panel, panel_count) = (0, self.layer.channels[1] / LANES);
            while panel < panel_count {
                panel += match panel_count - panel {
                    4.. if const { matches!(S::REGISTERS, Registers::Many) } => {
                        self.multiply::<S, 4>(simd, len, panel)
                    }
                    2.. if const { matches!(S::REGISTERS, Registers::Many) } => {
                        self.multiply::<S, 2>(simd, len, panel)
                    }
                    _ => self.multiply::<S, 1>(simd, len, panel),
                };
            }
            self.transform_outputs(simd, &band[..len]);
        }
    }
}

impl Checked<'_> {
    /// Where a patch's panel of inputs (`side` 0) or products (`side` 1) is at one position.
    #[cfg_attr(optimized, inline(always))]
    fn slot(&self, side: usize, position: usize, patch: usize, panel: usize) -> *mut u8 {
        let channels = self.layer.channels[side];
        self.planes[side]
            .wrapping_add(position * plane_bytes(channels) + 4 * (patch * channels + panel * LANES))
    }

    #[cfg_attr(optimized, inline(always))]
    fn transform_inputs<S: Simd>(self, simd: S, band: &[[usize; 3]]) {
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            move || {
                let (grid, mut halfway) = (self.layer.input, [[simd.splat(0); 6]; 6]);
                for (patch, &start) in band.iter().enumerate() {
                    for panel in 0..self.layer.channels[0] / LANES {
                        let corner = self.input.wrapping_add(grid.offset(start) + panel * VECTOR_BYTES);
                        for (x, column) in halfway.iter_mut().enumerate() {
                            let mut pixels = [simd.splat(0); 6];
                            // SAFETY: a patch starts at least 6 pixels from the checked input's edges.
                            unrolled!(y < 6 => pixels[y] = unsafe { simd.load(corner.add(grid.offset([0, y, x]))) });
                            *column = forward(simd, pixels);
                        }
                        for y in 0..6 {
                            let row = forward(simd, across(&halfway, y));
                            // SAFETY: the scratch has a slot for each position, patch and panel.
                            unrolled!(x < 6 => unsafe { store(simd, self.slot(0, 6 * y + x, patch, panel), row[x]) });
                        }
                    }
                }
            },
        );
    }

    /// Multiplies `len` patches by `WIDTH` panels at every position, and returns `WIDTH`.
    #[cfg_attr(optimized, inline(always))]
    fn multiply<S: Simd, const WIDTH: usize>(
        self,
        simd: S,
        len: usize,
        first_panel: usize,
    ) -> usize {
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            move || {
                for position in 0..POSITIONS {
                    for first in (0..len).step_by(6) {
                        if len - first > 4 {
                            self.tile::<S, 6, WIDTH>(simd, position, first, first_panel);
                        } else {
                            self.tile::<S, 4, WIDTH>(simd, position, first, first_panel);
                        }
                    }
                }
            },
        );
        WIDTH
    }

    /// A tile may overhang the band's last patch, but not the band. Those results are never read.
    #[cfg_attr(optimized, inline(always))]
    fn tile<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        position: usize,
        first: usize,
        first_panel: usize,
    ) {
        let [inputs, outputs] = self.layer.channels;
        let panel = |index| {
            (position * (outputs / LANES) + first_panel + index) * (inputs + 1) * VECTOR_BYTES
        };
        let column = Column::<DenseFloats, WIDTH> {
            taps: self.taps,
            ordinary: &[],
            input: self.slot(0, position, first, 0),
            headers: core::array::from_fn(|index| self.panels.wrapping_add(panel(index))),
            panels: core::array::from_fn(|index| {
                self.panels.wrapping_add(panel(index) + VECTOR_BYTES)
            }),
            product: PhantomData,
        };
        let offsets: [_; HEIGHT] = core::array::from_fn(|patch| (4 * patch * inputs) as u32);
        // SAFETY: every position's panels were checked, and no tap leaves a patch's channels.
        let sums = unsafe { column.sums::<S, HEIGHT>(simd, &offsets) };
        unrolled!(patch < HEIGHT => for (index, sum) in sums[patch].into_iter().enumerate() {
            // SAFETY: the scratch has a slot for each position, patch and panel.
            unsafe { store(simd, self.slot(1, position, first + patch, first_panel + index), sum) };
        });
    }

    #[cfg_attr(optimized, inline(always))]
    fn transform_outputs<S: Simd>(self, simd: S, band: &[[usize; 3]]) {
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            move || {
                let (epilogue, mut halfway) = (self.layer.epilogue, [[simd.splat(0); 4]; 6]);
                let grids = [self.layer.output, *epilogue.residual().unwrap_or(&self.layer.output)];
                let [output_offsets, residual_offsets] = grids.map(|grid| [0, 1, 2, 3].map(|x| (x * grid.steps[2]) as u32));
                for (patch, &[image, top, left]) in band.iter().enumerate() {
                    for panel in 0..self.layer.channels[1] / LANES {
                        for (x, column) in halfway.iter_mut().enumerate() {
                            let mut products = [simd.splat(0); 6];
                            // SAFETY: the scratch has a slot for each position, patch and panel.
                            unrolled!(y < 6 => products[y] = unsafe { simd.load(self.slot(1, 6 * y + x, patch, panel)) });
                            *column = backward(simd, products);
                        }
                        // SAFETY: the biases were checked for every panel.
                        let bias = unsafe { simd.load(self.biases.add(panel * VECTOR_BYTES)) };
                        for y in 0..4 {
                            let (row, mut sums) = (backward(simd, across(&halfway, y)), [[bias]; 4]);
                            unrolled!(x < 4 => sums[x] = [simd.add_floats(row[x], bias)]);
                            let start = |grid: Grid| grid.offset([image, top + y, left]) + panel * VECTOR_BYTES;
                            let to = Destination {
                                output: self.output.wrapping_add(start(grids[0])),
                                residual: self.residual.wrapping_add(start(grids[1])),
                                room: VECTOR_BYTES,
                                output_offsets: &output_offsets,
                                residual_offsets: &residual_offsets,
                                excess: &[],
                            };
                            // SAFETY: a patch's 4×4 pixels are inside both checked grids.
                            unsafe { epilogue.finish_simple(simd, &(), sums, to) };
                        }
                    }
                    // At once, since the next patch may write some of these pixels again.
                    if let Some(activator) = self.activator {
                        let offsets: [_; 16] = core::array::from_fn(|at| grids[0].offset([0, at / 4, at % 4]) as u32);
                        // SAFETY: a patch's 4×4 pixels are inside the checked grid.
                        unsafe { activator.apply(simd, self.output.add(grids[0].offset([image, top, left])), &offsets) };
                    }
                }
            },
        );
    }
}

/// # Safety
///
/// `to` has a vector's worth of writable bytes.
#[cfg_attr(optimized, inline(always))]
unsafe fn store<S: Simd>(simd: S, to: *mut u8, vector: S::Vector) {
    // SAFETY: the caller's promise.
    unsafe { simd.store(to, vector, 0..VECTOR_BYTES, VECTOR_BYTES) };
}

/// Element `y` of each column.
#[cfg_attr(optimized, inline(always))]
fn across<V: Copy, const N: usize>(columns: &[[V; N]; 6], y: usize) -> [V; 6] {
    let [a, b, c, d, e, f] = columns;
    [a[y], b[y], c[y], d[y], e[y], f[y]]
}

/// `sum + factor * value`
#[cfg_attr(optimized, inline(always))]
fn plus<S: Simd>(simd: S, sum: S::Vector, factor: f32, value: S::Vector) -> S::Vector {
    simd.multiply_add(sum, simd.splat_float(factor), value)
}

/// The input transform of six pixels in a line.
#[cfg_attr(optimized, inline(always))]
fn forward<S: Simd>(simd: S, d: [S::Vector; 6]) -> [S::Vector; 6] {
    let [a, b] = Winograd::POINTS;
    let (aa, bb) = (a * a, b * b);
    let (even_a, odd_a) = (plus(simd, d[4], -bb, d[2]), plus(simd, d[3], -bb, d[1]));
    let (even_b, odd_b) = (plus(simd, d[4], -aa, d[2]), plus(simd, d[3], -aa, d[1]));
    [
        plus(simd, plus(simd, d[4], -(aa + bb), d[2]), aa * bb, d[0]),
        plus(simd, even_a, a, odd_a),
        plus(simd, even_a, -a, odd_a),
        plus(simd, even_b, b, odd_b),
        plus(simd, even_b, -b, odd_b),
        plus(simd, plus(simd, d[5], -(aa + bb), d[3]), aa * bb, d[1]),
    ]
}

/// The output transform: pixel `k` sums each product times the `k`th power of its point.
#[cfg_attr(optimized, inline(always))]
fn backward<S: Simd>(simd: S, m: [S::Vector; 6]) -> [S::Vector; 4] {
    let ([a, b], zero) = (Winograd::POINTS, simd.splat(0));
    let (even_a, odd_a) = (simd.add_floats(m[1], m[2]), plus(simd, m[1], -1.0, m[2]));
    let (even_b, odd_b) = (simd.add_floats(m[3], m[4]), plus(simd, m[3], -1.0, m[4]));
    [
        simd.add_floats(m[0], simd.add_floats(even_a, even_b)),
        plus(simd, plus(simd, zero, a, odd_a), b, odd_b),
        plus(simd, plus(simd, zero, a * a, even_a), b * b, even_b),
        plus(simd, plus(simd, m[5], a * a * a, odd_a), b * b * b, odd_b),
    ]
}
