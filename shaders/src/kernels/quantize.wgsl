// A binary search of the thresholds. It compares bits, since a GPU may flush small floats to zero.
fn compute(quad: u32) {
    let bits = bitcast<vec4<i32>>(input_quad(quad));
    let ordered = bits ^ ((bits >> vec4(31u)) & vec4(0x7fffffff));
    var levels = vec4(0u);
    for (var stride = 128u; stride > 0; stride /= 2) {
        levels = select(levels, levels + stride, ordered >= thresholds_gather(levels + stride));
    }
    let is_nan = (bits & vec4(0x7fffffff)) > vec4(0x7f800000);
    set_output_quad(quad, select(vec4<i32>(levels) + LOWEST, vec4(QUANTIZED_NAN), is_nan));
}
