// The *span* of an invocation is the aligned run of invocations that it can reach by shuffles. That
// is its subgroup, if the subgroup is full and in the order of the workgroup. WebGPU promises
// neither, so otherwise it is the invocation alone.
var<private> span: u32;

// For each invocation, the distance to the next part of a reduction that its own does not cover.
var<workgroup> next_part: array<u32, SPANNED>;

fn find_span(invocation: u32, subgroup_size: u32, lane: u32) {
    let size = min(subgroup_size, SPANNED);
    let first = subgroupBroadcastFirst(invocation - lane);
    let is_in_order = subgroupAll(invocation == first + lane && invocation % size == lane);
    let is_full = subgroupAdd(1u) == size;
    span = select(1u, size, is_in_order && is_full);
}
