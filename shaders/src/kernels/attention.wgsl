// The bits of minus infinity, which is the score of a key that a query does not see.
const HIDDEN = 0xff800000u;

// Each row has a spare element, so that neighbouring rows start in different banks.
const KEY_PITCH = DEPTH_QUADS + 1;
const SCORE_PITCH = BLOCK + 1;

var<workgroup> staged_queries: array<vec4<f32>, TILE * DEPTH_QUADS>;
var<workgroup> staged_keys: array<vec4<f32>, BLOCK * KEY_PITCH>;
// As bits, since a GPU's compiler may assume that no float is infinite.
var<workgroup> scores: array<u32, TILE * SCORE_PITCH>;
var<workgroup> weights: array<f32, TILE * SCORE_PITCH>;

fn stage_queries(head: u32, first_query: u32, invocation: u32) {
    for (var i = invocation; i < TILE * DEPTH_QUADS; i += TILE * LANES) {
        let query = min(first_query + i / DEPTH_QUADS, QUERIES - 1);
        staged_queries[i] = load_queries(head, query, i % DEPTH_QUADS);
    }
}

fn stage_keys(head: u32, first_key: u32, invocation: u32) {
    for (var i = invocation; i < BLOCK * DEPTH_QUADS; i += TILE * LANES) {
        let key = min(first_key + i / DEPTH_QUADS, KEYS - 1);
        staged_keys[i / DEPTH_QUADS * KEY_PITCH + i % DEPTH_QUADS] = load_keys(head, key, i % DEPTH_QUADS);
    }
}

// Of the staged query `row` and the staged key `column`.
fn product(row: u32, column: u32) -> f32 {
    var sums = vec4(0.0);
    for (var quad = 0u; quad < DEPTH_QUADS; quad++) {
        sums += staged_queries[row * DEPTH_QUADS + quad] * staged_keys[column * KEY_PITCH + quad];
    }
    return dot(sums, vec4(1.0));
}

fn greatest_score(row: u32, so_far: f32) -> f32 {
    var greatest = so_far;
    for (var column = 0u; column < BLOCK; column++) {
        let bits = scores[row * SCORE_PITCH + column];
        greatest = max(greatest, select(bitcast<f32>(bits), so_far, bits == HIDDEN));
    }
    return greatest;
}

fn compute(workgroup: u32, invocation: u32) {
    let head = workgroup / tile_count();
    let first_query = workgroup % tile_count() * TILE;
    let row = invocation / LANES;
    let lane = invocation % LANES;
    // Invocations beyond the last query repeat it, since all have to reach the barriers.
    let query = min(first_query + row, QUERIES - 1);
    stage_queries(head, first_query, invocation);

    var greatest = LOWEST;
    var total = 0.0;
    var sums = array<vec4<f32>, QUADS_PER_LANE>();
    let end = seen_keys(first_query + TILE - 1);
    for (var first_key = 0u; first_key < end; first_key += BLOCK) {
        stage_keys(head, first_key, invocation);
        workgroupBarrier();
        for (var column = lane; column < BLOCK; column += LANES) {
            let key = first_key + column;
            let bits = bitcast<u32>(score(product(row, column), head, query, min(key, KEYS - 1)));
            scores[row * SCORE_PITCH + column] = select(HIDDEN, bits, key < seen_keys(query));
        }
        workgroupBarrier();
        let new_greatest = greatest_score(row, greatest);
        for (var column = lane; column < BLOCK; column += LANES) {
            let bits = scores[row * SCORE_PITCH + column];
            weights[row * SCORE_PITCH + column] = select(exp(bitcast<f32>(bits) - new_greatest), 0.0, bits == HIDDEN);
        }
        workgroupBarrier();

        // Each block has sums of its own, so that many keys do not make them drift.
        var block_total = 0.0;
        var block_sums = array<vec4<f32>, QUADS_PER_LANE>();
        for (var column = 0u; column < BLOCK && first_key + column < seen_keys(query); column++) {
            let weight = weights[row * SCORE_PITCH + column];
            block_total += weight;
            for (var i = 0u; i < QUADS_PER_LANE; i++) {
                block_sums[i] += weight * load_values(head, first_key + column, min(i * LANES + lane, VALUE_QUADS - 1));
            }
        }
        let decay = exp(greatest - new_greatest);
        greatest = new_greatest;
        total = total * decay + block_total;
        for (var i = 0u; i < QUADS_PER_LANE; i++) {
            sums[i] = sums[i] * decay + block_sums[i];
        }
    }

    for (var i = 0u; i < QUADS_PER_LANE; i++) {
        let quad = i * LANES + lane;
        if first_query + row < QUERIES && quad < VALUE_QUADS {
            store(head, query, quad, select(sums[i] / total, vec4(0.0), vec4(is_guarded(total))));
        }
    }
}
