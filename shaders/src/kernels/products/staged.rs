//! The loop for large products. A workgroup computes a *block* of the result. It copies a few terms'
//! operands into workgroup memory, each once, and its invocations then all read them from there.

use nnbake_compiler::ir::Size;

use super::Product;
use super::tiling::{FILLING_INVOCATIONS, Tile, share};
use crate::shader::{Shader, ShaderBuilder};
use crate::sizes::wgsl;
use crate::writer::{Code, emit};

const WORKGROUP_SIZE: usize = 128;

/// Largest first. With a smaller tile, reading workgroup memory would take longer than the products.
const TILES: [Tile; 2] = [Tile::new(4, 2), Tile::new(4, 1)];

/// The choices for the invocations across a block's channels. The first wins a tie.
const WIDTHS: [usize; 3] = [16, 8, 4];

/// The rows of weights that are staged at a time, if terms have several. With them go 64 contiguous
/// bytes of each pixel. That takes up to 10 KiB.
const STAGED_ROWS: usize = 16;

#[derive(Clone, Copy)]
pub struct Staged {
    pub tile: Tile,
    /// The invocations across a block's channels. Neighbours take neighbouring quads.
    width: usize,
    /// How many terms are staged at a time.
    terms: usize,
}

impl Staged {
    /// `None` if the product is too small to fill a GPU without splitting its sums.
    pub fn new(product: &Product) -> Option<Self> {
        let terms = STAGED_ROWS / product.iteration.rows().max(4);
        if product.groups > 1 || product.terms().extent() < terms {
            return None;
        }
        let sums = product.batches.extent() * product.pixels.extent() * product.outputs().quads();
        let mut tiles = TILES.into_iter();
        tiles.find_map(|tile| {
            let choices = WIDTHS.map(|width| Self { tile, width, terms });
            let cost = |choice: &Self| (choice.invocations(product), choice.loads(product));
            let best = choices.into_iter().min_by_key(cost)?;
            let useful = sums / tile.area();
            // Up to a quarter of the invocations may be beyond the result's edge.
            let fits = useful >= FILLING_INVOCATIONS && 4 * useful >= 3 * best.invocations(product);
            fits.then_some(best)
        })
    }

    pub fn block(self) -> Tile {
        Tile {
            pixels: WORKGROUP_SIZE / self.width * self.tile.pixels,
            quads: self.width * self.tile.quads,
        }
    }

    /// A workgroup's loads from buffers for each term.
    fn loads(self, product: &Product) -> usize {
        self.block().pixels + self.block().quads * product.iteration.rows()
    }

    /// The blocks along the pixels of a batch, and across the channels.
    fn blocks(self, product: &Product) -> [Size; 2] {
        let block = self.block();
        [
            product.pixels.div_ceil(block.pixels as i64),
            product.quads().div_ceil(block.quads as i64),
        ]
    }

    pub fn invocations(self, product: &Product) -> usize {
        let [along, across] = self.blocks(product);
        product.batches.extent() * along.extent() * across.extent() * WORKGROUP_SIZE
    }

    pub fn finish<'a>(self, product: &Product, mut shader: ShaderBuilder<'a>) -> Shader<'a> {
        let Self { tile, width, terms } = self;
        let block = self.block();
        let [along, across] = self.blocks(product);
        let workgroups = &product.batches * &along * &across;
        let [along, across] = [&along, &across].map(wgsl);
        shader.size("TERMS", product.terms());
        let code = &mut shader.code;
        self.define_staging_of_inputs(code, product);
        self.define_staging_of_weights(code, product);
        code.block("fn compute(workgroup: u32, invocation: u32)", |code| {
            emit!(
                code,
                "let batch = workgroup / {across} / {along};
                let block_pixel = workgroup / {across} % {along} * {};
                let block_quad = workgroup % {across} * {};
                let row = invocation / {width} * {};
                let column = invocation % {width};
                let first_pixel = block_pixel + row;
                let first_quad = block_quad + column;",
                block.pixels,
                block.quads,
                tile.pixels
            );
            let sums = product.declare_sums(code, tile, 1);
            // A barrier may not depend on `TERMS`, which can be a variable.
            let end = wgsl(&product.terms());
            let header = format!("for (var first = 0u; first < {end}; first += {terms})");
            code.block(header, |code| {
                code.lines(
                    "stage_inputs(batch, block_pixel, first, invocation);
                    stage_weights(batch, block_quad, first, invocation);
                    workgroupBarrier();",
                );
                code.block("if first_pixel < PIXELS", |code| {
                    self.for_each_staged_term(code, product, |code| {
                        self.add_term(code);
                        sums.carry(code);
                    });
                });
                code.lines("workgroupBarrier();");
            });
            sums.finish(code);
            product.store(code, tile, width);
        });
        shader.for_each_workgroup(workgroups, WORKGROUP_SIZE)
    }

    /// Runs `body` with `k` as the number of each staged term that is within the sum.
    fn for_each_staged_term(
        self,
        code: &mut Code,
        product: &Product,
        body: impl FnOnce(&mut Code),
    ) {
        let terms = self.terms;
        let count = match product.terms().div_exact(&terms.into()) {
            Some(_) => terms.to_string(),
            None => format!("min({terms}, TERMS - first)"),
        };
        code.block(format!("for (var k = 0u; k < {count}; k++)"), body);
    }

    fn add_term(self, code: &mut Code) {
        let Self { tile, width, terms } = self;
        for p in 0..tile.pixels {
            emit!(code, "let x{p} = staged_inputs[(row + {p}) * {terms} + k];");
        }
        for q in 0..tile.quads {
            emit!(
                code,
                "let w{q} = staged_weights(k, column + {});",
                q * width
            );
        }
        tile.add_products(code);
    }

    /// `staged_inputs` is `[pixel, term]`, so neighbouring invocations load neighbouring channels.
    fn define_staging_of_inputs(self, code: &mut Code, product: &Product) {
        let terms = self.terms;
        let count = self.block().pixels * terms;
        emit!(
            code,
            "var<workgroup> staged_inputs: array<Inputs, {count}>;"
        );
        let header = "fn stage_inputs(batch: u32, block_pixel: u32, first: u32, invocation: u32)";
        code.block(header, |code| {
            share(code, count, WORKGROUP_SIZE, |code| {
                emit!(code, "let term = min(first + index % {terms}, TERMS - 1);");
                if product.window.is_some() {
                    code.lines("let tap = term / ITERATIONS;");
                }
                product.locate_pixel(code, 0, &format!("block_pixel + index / {terms}"));
                product.locate_inputs(code, 1);
                code.lines(
                    "staged_inputs[index] = load_inputs(start0, term % ITERATIONS, is_inside0);",
                );
            });
        });
    }

    /// `staged_rows` is `[row, term, quad]`, so neighbouring invocations read neighbouring banks.
    fn define_staging_of_weights(self, code: &mut Code, product: &Product) {
        let terms = self.terms;
        let quads = self.block().quads;
        let count = terms * quads;
        let rows = product.iteration.rows();
        let staged = |row: usize| format!("staged_rows[{} + k * {quads} + column]", row * count);
        emit!(
            code,
            "var<workgroup> staged_rows: array<Row, {}>;
            fn staged_weights(k: u32, column: u32) -> Weights {{
                return Weights({});
            }}",
            rows * count,
            Vec::from_iter((0..rows).map(staged)).join(",\n")
        );
        let header = "fn stage_weights(batch: u32, block_quad: u32, first: u32, invocation: u32)";
        code.block(header, |code| {
            share(code, count, WORKGROUP_SIZE, |code| {
                // Neighbouring invocations follow the axis that is contiguous in the buffer.
                if product.has_packed_weights {
                    emit!(code, "let k = index / {quads};");
                    emit!(code, "let column = index % {quads};");
                } else {
                    emit!(code, "let k = index % {terms};");
                    emit!(code, "let column = index / {terms};");
                }
                code.lines(
                    "let w = load_weights(batch, min(first + k, TERMS - 1), min(block_quad + column, QUADS - 1));",
                );
                for row in 0..rows {
                    emit!(code, "{} = w[{row}];", staged(row));
                }
            });
        });
    }
}
