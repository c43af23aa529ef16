fn compute(workgroup: u32, invocation: u32) {
    let row = (workgroup * WORKGROUP_SIZE + invocation) / SPLITS;
    // Invocations beyond the last row repeat it, since all have to reach the barriers.
    let start = min(row, ROWS - 1) * LENGTH;
    var row_max = input_at(start);
    for (var i = invocation % SPLITS; i < LENGTH; i += SPLITS) {
        row_max = max(row_max, input_at(start + i));
    }
    row_max = reduce(invocation, row_max, false);
    let scale = invert(reduce(invocation, sum_exponentials(start, invocation % SPLITS, row_max), true));
    for (var i = invocation % SPLITS; i < LENGTH && row < ROWS; i += SPLITS) {
        set_output_at(start + i, probability(row_max - input_at(start + i), scale));
    }
}
