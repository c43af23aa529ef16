// The last Fibonacci number that an f32 holds is the 186th.
const MAX_COUNT = 186u;

fn compute(index: u32) -> u32 {
    // A shader may assume that no float is NaN, so the bits have to tell.
    if (bitcast<u32>(n[0]) & 0x7fffffffu) > 0x7f800000u {
        fail(0u);
        return 0u;
    }
    let count = u32(clamp(n[0], 0.0, 1e9));
    if count < 1u {
        fail(1u);
    } else if count > values_shape[0] {
        fail(2u);
    } else if count > MAX_COUNT {
        fail(3u);
    } else if index < count {
        var pair = vec2(0.0, 1.0);
        for (var done = 0u; done < index; done++) {
            pair = vec2(pair.y, pair.x + pair.y);
        }
        values[index] = pair.y;
    }
    return count;
}
