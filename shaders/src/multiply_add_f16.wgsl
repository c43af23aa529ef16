fn multiply_add(sum: vec4<f32>, x: vec4<f32>, w0: vec4<f32>, w1: vec4<f32>, w2: vec4<f32>, w3: vec4<f32>) -> vec4<f32> {
    let h = vec4<f16>(x);
    // One conversion serves four products. One for each would cost more than f16 saves.
    return sum + vec4<f32>(h.x * vec4<f16>(w0) + h.y * vec4<f16>(w1) + h.z * vec4<f16>(w2) + h.w * vec4<f16>(w3));
}
