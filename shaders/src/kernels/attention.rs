//! Attention in one dispatch, with an online softmax, so that the scores never reach a buffer.
//!
//! A workgroup takes a *tile* of one head's queries, and stages a *block* of keys at a time. The
//! *lanes* of a query share the block's keys for the scores, and then the channels of the values.

use nnbake_compiler::ir::{Attention, Bounds, Domain, Guard, Scalar, Size, Strided};
use nnbake_gpu::limits::MAX_WORKGROUP_MEMORY_BYTES;

use super::NodeLowering;
use super::channels::Channels;
use crate::expression::{clamp, literal};
use crate::shader::{Shader, ShaderBuilder, VEC4_BYTES};
use crate::sizes::{is_whole_quads, signed, wgsl};
use crate::writer::{Code, emit};

/// By their positions.
const OPERANDS: [&str; 4] = ["queries", "keys", "values", "mask"];

const WORKGROUP_SIZE: usize = 128;

/// Of a query in a full tile.
const MIN_LANES: usize = 8;
const MAX_LANES: usize = 32;

/// The sums of a lane stay in registers.
const MAX_QUADS_PER_LANE: usize = 4;

/// Largest first. A smaller block takes less workgroup memory, but more barriers for each key.
const BLOCKS: [usize; 3] = [32, 16, 8];

#[derive(Clone, Copy)]
struct Tiling {
    queries: usize,
    lanes: usize,
    quads_per_lane: usize,
    block: usize,
}

/// Whether its heads are small enough for this kernel.
pub fn suits(attention: &Attention) -> bool {
    Tiling::new(attention).is_some()
}

impl Tiling {
    fn new(attention: &Attention) -> Option<Self> {
        let depth_quads = attention.depth.div_ceil(4);
        let value_quads = attention.value_depth.div_ceil(4);
        let least_lanes = value_quads.next_power_of_two().clamp(MIN_LANES, MAX_LANES);
        let queries =
            (WORKGROUP_SIZE / least_lanes).min(attention.queries.extent().next_power_of_two());
        // With few queries, as in decoding, the spare lanes still help to stage the keys.
        let lanes = WORKGROUP_SIZE / queries;
        let fits = |&block: &usize| {
            let staged_quads = queries * depth_quads + block * (depth_quads + 1);
            let score_quads = (queries * (block + 1)).div_ceil(4);
            // The weights take as much as the scores.
            (staged_quads + 2 * score_quads) * VEC4_BYTES <= MAX_WORKGROUP_MEMORY_BYTES
        };
        let tiling = Self {
            queries,
            lanes,
            quads_per_lane: value_quads.div_ceil(lanes),
            block: BLOCKS.into_iter().find(fits)?,
        };
        (tiling.quads_per_lane <= MAX_QUADS_PER_LANE).then_some(tiling)
    }
}

impl<'a> NodeLowering<'a> {
    /// `None` unless it [`suits`] the kernel.
    pub(super) fn attention(&self, attention: &Attention) -> Option<Shader<'a>> {
        let tiling = Tiling::new(attention)?;
        let mut shader = ShaderBuilder::new("attention");
        for (name, operand) in OPERANDS.into_iter().zip(self.graph.operands(self.id)) {
            self.bind(&mut shader, name, operand);
        }
        self.bind(&mut shader, "output", self.result());
        shader.size("QUERIES", &attention.queries);
        shader.size("KEYS", &attention.keys);
        shader.size("DEPTH_QUADS", attention.depth.div_ceil(4));
        shader.size("VALUE_QUADS", attention.value_depth.div_ceil(4));
        shader.size("TILE", tiling.queries);
        shader.size("LANES", tiling.lanes);
        shader.size("QUADS_PER_LANE", tiling.quads_per_lane);
        shader.size("BLOCK", tiling.block);
        shader.constant("LOWEST", literal(Scalar::Float(f32::MIN)));

        let code = &mut shader.code;
        let tiles = attention.queries.div_ceil(tiling.queries as i64);
        // A function, since the barriers depend on it and WGSL takes no variable to be uniform.
        emit!(
            code,
            "fn tile_count() -> u32 {{ return {}; }}",
            wgsl(&tiles)
        );
        define_load(code, attention, Attention::QUERIES, attention.depth);
        define_load(code, attention, Attention::KEYS, attention.depth);
        define_load(code, attention, Attention::VALUES, attention.value_depth);
        define_seen_keys(code, attention);
        define_score(code, attention);
        define_guard(code, attention.guard);
        define_store(code, attention);
        code.lines(include_str!("attention.wgsl"));
        let workgroups = Size::product(&attention.batch) * tiles;
        Some(shader.for_each_workgroup(workgroups, WORKGROUP_SIZE))
    }
}

/// The index at which `read` finds the start of the variables `head` and `row`.
fn row_start(attention: &Attention, read: &Strided, row: &str) -> String {
    let mut sum = format!("{row} * {}", stride(&read.strides[attention.batch.len()]));
    let mut pitch = Size::ONE;
    for (size, head_stride) in attention.batch.iter().zip(&read.strides).rev() {
        if !size.is(1) && !head_stride.is(0) {
            let index = format!("head / {} % {}", wgsl(&pitch), wgsl(size));
            sum += &format!(" + {index} * {}", stride(head_stride));
        }
        pitch = pitch * size;
    }
    format!("{sum} + {}", wgsl(&read.offset))
}

/// A negative stride wraps around, and so does the sum that it is part of.
fn stride(size: &Size) -> String {
    size.fixed()
        .map_or_else(|| wgsl(size), |stride| format!("{}u", stride as u32))
}

/// Defines `load_NAME`, which gives a quad of a row that has `depth` elements and then zeros.
fn define_load(code: &mut Code, attention: &Attention, operand: usize, depth: usize) {
    let name = OPERANDS[operand];
    let read = &attention.reads[operand];
    let (column_stride, outer_strides) = read.strides.split_last().expect("it reads a matrix");
    let is_aligned = column_stride.is(1)
        && depth.is_multiple_of(4)
        && is_whole_quads(&read.offset)
        && outer_strides.iter().all(is_whole_quads);
    let header = format!("fn load_{name}(head: u32, row: u32, quad: u32) -> vec4<f32>");
    code.block(header, |code| {
        emit!(code, "let start = {};", row_start(attention, read, "row"));
        if is_aligned {
            emit!(code, "return {name}_quad(start / 4 + quad);");
        } else {
            let column_stride = stride(column_stride);
            emit!(
                code,
                "let elements = {name}_gather(start + quad_indices(quad * 4, {depth} - 1) * {column_stride});
                return select(vec4(0.0), elements, quad_indices(quad * 4, {depth}) < vec4({depth}));"
            );
        }
    });
}

/// Defines how many of the first keys a query sees.
fn define_seen_keys(code: &mut Code, attention: &Attention) {
    let keys = &attention.keys;
    let seen = match &attention.causal {
        Some(shift) => {
            // Any further shift hides all keys or none, and might not fit 32 bits.
            let shift = shift.least(keys).most(&(&attention.queries * -1));
            let unclamped = format!("i32(query) + ({})", signed(&(shift + 1)));
            format!("u32(clamp({unclamped}, 0, {}))", signed(keys))
        }
        None => wgsl(keys),
    };
    emit!(code, "fn seen_keys(query: u32) -> u32 {{ return {seen}; }}");
}

fn define_score(code: &mut Code, attention: &Attention) {
    let mut score = format!("unscaled * {}", literal(Scalar::Float(attention.scale)));
    if let Some(read) = attention.reads.get(Attention::MASK) {
        let start = row_start(attention, read, "query");
        let key_stride = stride(read.strides.last().expect("it reads a matrix"));
        score += &format!(" + mask_at({start} + key * {key_stride})");
    }
    if attention.saturates {
        score = clamp(format!("vec4({score})"), Bounds::FINITE, Domain::Float) + ".x";
    }
    let header = "fn score(unscaled: f32, head: u32, query: u32, key: u32) -> f32";
    emit!(code, "{header} {{ return {score}; }}");
}

/// Defines whether a query gives zeros, by the total of its weights.
fn define_guard(code: &mut Code, guard: Guard) {
    let condition = match guard {
        Guard::None => "false",
        Guard::Hidden => "total == 0.0",
        Guard::Nan => "total == 0.0 || is_nan(vec4(total)).x",
    };
    emit!(
        code,
        "fn is_guarded(total: f32) -> bool {{ return {condition}; }}"
    );
}

/// To [`Channels`], the result of a query is a pixel.
fn define_store(code: &mut Code, attention: &Attention) {
    let depth = attention.value_depth;
    let channels = Channels::ungrouped(depth);
    let start = row_start(attention, &attention.result_read(), "query");
    let header = "fn store(head: u32, query: u32, quad: u32, values: vec4<f32>)";
    code.block(header, |code| {
        emit!(code, "let pixel = ({start}) / {depth};");
        channels.declare_indices(code);
        channels.store(code);
    });
}
