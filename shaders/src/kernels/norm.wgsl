fn add(a: Number, b: Number) -> Number { return a + b; }

// The means of the distances of a row's elements from `centre`, and of their squares.
fn moments(invocation: u32, row: u32, centre: f32) -> Number {
    return reduce(invocation, sum_distances(row, invocation % SPLITS, centre), true) / f32(LENGTH);
}

fn compute(workgroup: u32, invocation: u32) {
    let index = (workgroup * WORKGROUP_SIZE + invocation) / SPLITS;
    // Invocations beyond the last row repeat it, since all have to reach the barriers.
    let row = min(index, ROWS - 1);
    var centre = 0.0;
    if IS_CENTRED {
        centre = moments(invocation, row, 0.0).x;
    }
    let around_centre = moments(invocation, row, centre);
    // What the first mean lost to rounding. It matters in a row that varies little.
    let correction = select(0.0, around_centre.x, IS_CENTRED);
    let variance = maximum(vec4(0.0), vec4(around_centre.y - correction * correction)).x;
    let scale = 1.0 / sqrt(variance + EPSILON);
    for (var quad = invocation % SPLITS; quad * 4 < LENGTH && index < ROWS; quad += SPLITS) {
        store(row, quad, (load(row, quad) - centre - correction) * scale);
    }
}
