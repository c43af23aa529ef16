var<workgroup> partials: array<Quad, WORKGROUP_SIZE>;

// SPLITS neighbouring invocations share a quad of results, and the first combines their parts.
fn compute(workgroup: u32, invocation: u32) {
    let quad = (workgroup * WORKGROUP_SIZE + invocation) / SPLITS;
    var accumulator = fold_split(starts(quad), invocation % SPLITS);
    partials[invocation] = accumulator;
    workgroupBarrier();
    if invocation % SPLITS == 0 && quad * 4 < RESULTS {
        for (var other = 1u; other < SPLITS; other++) {
            accumulator = combine(accumulator, partials[invocation + other]);
        }
        set_output_quad(quad, accumulator);
    }
}
