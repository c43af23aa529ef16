var<workgroup> parts: array<Quad, LANES>;

fn compute(block: u32, lane: u32) {
    let quad = (block * LANES + lane) / TEAM;
    var so_far = fold_part(starts(quad), lane % TEAM);
    parts[lane] = so_far;
    workgroupBarrier();
    if lane % TEAM == 0 && quad * 4 < RESULTS {
        for (var other = 1u; other < TEAM; other++) {
            so_far = combine(so_far, parts[lane + other]);
        }
        set_output_quad(quad, so_far);
    }
}
