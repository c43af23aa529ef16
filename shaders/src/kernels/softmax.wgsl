var<workgroup> parts: array<Number, LANES>;

// The sum, or else the greatest, of what the lanes of a team bring.
fn reduce(lane: u32, own: Number, is_sum: bool) -> Number {
    parts[lane] = own;
    for (var stride = TEAM / 2; stride > 0; stride /= 2) {
        workgroupBarrier();
        if lane % TEAM < stride {
            let other = parts[lane + stride];
            parts[lane] = select(max(parts[lane], other), add(parts[lane], other), is_sum);
        }
    }
    workgroupBarrier();
    let result = parts[lane / TEAM * TEAM];
    workgroupBarrier();
    return result;
}

fn compute(block: u32, lane: u32) {
    let row = (block * LANES + lane) / TEAM;
    // A team past the last row repeats it, since every lane has to reach the barriers.
    let start = min(row, ROWS - 1) * LENGTH;
    var greatest = input_at(start);
    for (var i = lane % TEAM; i < LENGTH; i += TEAM) {
        greatest = max(greatest, input_at(start + i));
    }
    greatest = reduce(lane, greatest, false);
    let scale = invert(reduce(lane, sum_terms(start, lane % TEAM, greatest), true));
    for (var i = lane % TEAM; i < LENGTH && row < ROWS; i += TEAM) {
        set_output_at(start + i, share(greatest - input_at(start + i), scale));
    }
}
