//! The loop for a pointwise layer whose loads compute a depthwise one. A workgroup takes all outputs
//! of a few pixels. It first puts their inputs into workgroup memory, so each is computed only once.

use nnbake_compiler::ir::Size;
use nnbake_gpu::limits::{MAX_WORKGROUP_MEMORY_BYTES, MAX_WORKGROUP_SIZE};

use super::Product;
use super::direct::Direct;
use super::tiling::{Tile, share};
use crate::kernels::splits::Splits;
use crate::shader::{DEFAULT_WORKGROUP_SIZE, Shader, ShaderBuilder, VEC4_BYTES};
use crate::writer::{Code, emit};

#[derive(Clone, Copy)]
pub struct Cached {
    pub tile: Tile,
    /// The tiles across a pixel's channels. It is a power of two, so some may be spare.
    width: usize,
    /// The pixels of a workgroup.
    pixels: usize,
    pub splits: Splits,
}

impl Cached {
    /// `None` if a pixel has too many channels for a workgroup.
    pub fn new(product: &Product) -> Option<Self> {
        let Direct { tile, splits, .. } = Direct::new(product);
        let width = (product.outputs().quads() / tile.quads).next_power_of_two();
        if width > MAX_WORKGROUP_SIZE {
            return None;
        }
        let mut counts = (0..=splits.count.ilog2()).rev().map(|bits| 1 << bits);
        counts.find_map(|count| {
            let size = (width * count).max(DEFAULT_WORKGROUP_SIZE);
            let pixels = size / count / width * tile.pixels;
            let parts = if count > 1 { size * tile.area() } else { 0 };
            let bytes = (pixels * product.terms().extent() + parts) * VEC4_BYTES;
            (size <= MAX_WORKGROUP_SIZE && bytes <= MAX_WORKGROUP_MEMORY_BYTES).then(|| Self {
                tile,
                width,
                pixels,
                splits: Splits::in_workgroups(count, size / count, tile.area()),
            })
        })
    }

    pub fn block(self) -> Tile {
        Tile::new(self.pixels, self.width * self.tile.quads)
    }

    fn tiles(self, product: &Product) -> Size {
        let per_workgroup = self.pixels / self.tile.pixels * self.width;
        product.pixels.div_ceil(self.pixels as i64) * per_workgroup
    }

    pub fn invocations(self, product: &Product) -> usize {
        self.tiles(product).extent() * self.splits.count
    }

    pub fn finish<'a>(self, product: &Product, mut shader: ShaderBuilder<'a>) -> Shader<'a> {
        let Self {
            tile,
            width,
            pixels,
            splits,
        } = self;
        self.define_caching(&mut shader.code, product);
        splits.for_each_item(shader, &self.tiles(product), "Sum", |code| {
            emit!(
                code,
                "let batch = 0u;
                cache_inputs(batch, workgroup * {pixels}, invocation);
                workgroupBarrier();
                let first_pixel = item / {width} * {};
                let first_quad = item % {width} * {quads};
                let quad = min(first_quad, QUADS - {quads});
                let row = first_pixel % {pixels};",
                tile.pixels,
                quads = tile.quads
            );
            let sums = product.declare_sums(code, tile, splits.count);
            splits.for_each_term_to(code, 0, &product.terms(), 1, |code| {
                for p in 0..tile.pixels {
                    emit!(
                        code,
                        "let x{p} = cached_inputs[(row + {p}) * ITERATIONS + term];"
                    );
                }
                tile.load_weights_and_add_products(code, "term");
                sums.carry(code);
            });
            sums.finish(code);
            product.combine_and_store(code, tile, splits);
        })
    }

    fn define_caching(self, code: &mut Code, product: &Product) {
        let count = self.pixels * product.terms().extent();
        emit!(
            code,
            "var<workgroup> cached_inputs: array<Inputs, {count}>;"
        );
        let header = "fn cache_inputs(batch: u32, block_pixel: u32, invocation: u32)";
        code.block(header, |code| {
            share(code, count, self.splits.workgroup_size(), |code| {
                product.locate_pixel(code, 0, "block_pixel + index / ITERATIONS");
                product.locate_inputs(code, 1);
                code.lines(
                    "cached_inputs[index] = load_inputs(start0, index % ITERATIONS, is_inside0);",
                );
            });
        });
    }
}
