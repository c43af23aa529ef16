fn exponential(below_max: f32) -> f32 { return exp(-below_max * BETA); }

fn add(a: f32, b: f32) -> f32 { return a + b; }

fn invert(sum: f32) -> f32 { return 1.0 / sum; }

fn probability(below_max: f32, scale: f32) -> f32 { return exponential(below_max) * scale; }
