//! How the sums of a product are divided among invocations.

use super::Product;
use super::cached::Cached;
use super::direct::Direct;
use super::staged::Staged;
use crate::kernels::splits::BUSY_INVOCATIONS;
use crate::writer::{Code, emit};

/// The fewest invocations that fill an integrated GPU, if each has much to do between its loads.
pub const FILLING_INVOCATIONS: usize = BUSY_INVOCATIONS / 4;

/// Roughly the scalar operations that finding and masking a load from a buffer takes.
pub const OPERATIONS_PER_LOAD: usize = 6;

pub enum Tiling {
    Direct(Direct),
    Staged(Staged),
    Cached(Cached),
}

/// What a tiling costs, at the greatest sizes.
pub struct Cost {
    pub invocations: usize,
    /// How many times each input is loaded, for one tap. Reads of workgroup memory do not count.
    pub input_loads: usize,
    /// How many times each weight is.
    pub weight_loads: usize,
    /// Roughly the scalar operations of all invocations, spare ones included.
    pub operations: usize,
}

impl Tiling {
    pub fn new(product: &Product) -> Self {
        let staged = Staged::new(product);
        let loads_once = |staged: Staged| staged.block().quads >= product.outputs().quads();
        if product.computes_inputs
            && !staged.is_some_and(loads_once)
            && let Some(cached) = Cached::new(product)
        {
            return Self::Cached(cached);
        }
        staged.map_or_else(|| Self::Direct(Direct::new(product)), Self::Staged)
    }

    pub fn cost(&self, product: &Product) -> Cost {
        let (invocations, tile, splits) = match self {
            Self::Direct(it) => (it.invocations(product), it.tile, it.splits.count),
            Self::Staged(it) => (it.invocations(product), it.tile, 1),
            Self::Cached(it) => (it.invocations(product), it.tile, it.splits.count),
        };
        // The pixels that share a load of weights, and the quads that share one of inputs.
        let sharing = match self {
            Self::Direct(_) => tile,
            Self::Staged(staged) => staged.block(),
            Self::Cached(cached) => Tile::new(tile.pixels, cached.block().quads),
        };
        let rows = product.iteration.rows();
        // Each invocation pays its share of a load.
        let loads = (tile.area() * OPERATIONS_PER_LOAD).div_ceil(sharing.quads)
            + (tile.area() * rows * OPERATIONS_PER_LOAD).div_ceil(sharing.pixels);
        let terms = product.terms().extent().div_ceil(splits);
        Cost {
            invocations,
            input_loads: product.outputs().quads_per_group().div_ceil(sharing.quads),
            weight_loads: product.pixels.extent().div_ceil(sharing.pixels),
            operations: invocations.saturating_mul(terms * (loads + 4 * rows * tile.area())),
        }
    }
}

/// Has a workgroup of this `size` run `body` once for each `index` below `count`.
pub fn share(code: &mut Code, count: usize, size: usize, body: impl FnOnce(&mut Code)) {
    let header = format!("for (var index = invocation; index < {count}; index += {size})");
    code.block(header, body);
}

/// A rectangle of the result. An invocation keeps the sums of one in registers, as `sumP_Q`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tile {
    pub pixels: usize,
    /// Quads of output channels.
    pub quads: usize,
}

impl Tile {
    pub const fn new(pixels: usize, quads: usize) -> Self {
        Self { pixels, quads }
    }

    pub fn area(self) -> usize {
        self.pixels * self.quads
    }

    /// The pixel and the quad of each sum.
    pub fn sums(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.pixels).flat_map(move |pixel| (0..self.quads).map(move |quad| (pixel, quad)))
    }

    pub fn variables(self) -> Vec<String> {
        self.sums().map(|(p, q)| format!("sum{p}_{q}")).collect()
    }

    /// For a loop that reads the weights of each `term` straight from their buffer.
    pub fn load_weights_and_add_products(self, code: &mut Code, term: &str) {
        for q in 0..self.quads {
            emit!(code, "let w{q} = load_weights(batch, {term}, quad + {q});");
        }
        self.add_products(code);
    }

    /// Adds one term, from each pixel's `xP` and each quad's `wQ`.
    pub fn add_products(self, code: &mut Code) {
        for (p, q) in self.sums() {
            emit!(code, "sum{p}_{q} = add_products(sum{p}_{q}, x{p}, w{q});");
        }
    }
}

#[cfg(test)]
mod tests {
    use nnbake_compiler::ir::parse;

    use super::*;

    fn product(element: &str, [rows, depth, outputs]: [usize; 3]) -> Product {
        let sum = if element == "f32" { "f32" } else { "i32" };
        let graph = parse(&format!(
            "%x: {element}[{rows},{depth}] = input
            %w: {element}[{outputs},{depth}] = input
            %b: {sum}[{outputs}] = input
            %y: {sum}[{rows},{outputs}] = matmul %x, %w, %b
            output %y"
        ))
        .unwrap();
        Product::of(&graph, graph.outputs()[0].1.node)
    }

    #[test]
    fn loads_are_shared_as_widely_as_keeps_the_device_busy() {
        let counts = |sizes| {
            let cost = product("f32", sizes).cost();
            [cost.invocations, cost.input_loads, cost.weight_loads]
        };
        assert_eq!(counts([1, 4096, 4096]), [32768, 1024, 1]);
        assert_eq!(counts([64, 576, 64]), [32768, 16, 64]);
        assert_eq!(counts([196, 2304, 256]), [25088, 64, 49]);
        assert_eq!(counts([128, 384, 1536]), [12288, 24, 4]);
        assert_eq!(counts([16384, 1152, 128]), [65536, 2, 256]);
    }

    #[test]
    fn bytes_are_loaded_16_at_a_time_unless_that_leaves_few_invocations() {
        let channels = |sizes| product("i8", sizes).iteration.channels;
        assert_eq!(channels([128, 384, 384]), 16);
        assert_eq!(channels([128, 392, 384]), 4);
        assert_eq!(channels([49, 96, 32]), 4);
    }
}
