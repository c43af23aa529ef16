//! Graphs that between them use every kernel, for the tests of other compilers than wgpu's.

/// Each kernel that combines by shuffles, with one item and with several in a workgroup.
pub const REDUCTIONS: &str = "%x: f32[3,600] = input\n%n: i8[3,600] = input
    %w: f32[30,600] = input\n%b: f32[30] = input\n%k: i8[5,600] = input\n%c: i32[5] = input
    %product: f32[3,30] = matmul %x, %w, %b
    %exact: i8[3,5] = matmul %n, %k, %c zero_points=[-7, 0, 5] multipliers=[[1518500250, -10]]
    %sum: f32[3,1] = fold %x axis=1 { x0 + x1 }
    %image: i8[1,10,10,18] = reshape %n
    %most: i8[1,1,1,18] = max_pool %image window=[10,10]
    %shares: f32[3,600] = softmax %x
    %short: f32[11,20] = input\n%f: f32[20] = input
    %standard: f32[11,20] = norm %short, %f, %f epsilon=1e-5
    output %product\noutput %exact\noutput %sum\noutput %most\noutput %shares\noutput %standard";

/// Two products of bounded operands. The first is long enough for subgroups too.
pub const BOUNDED_PRODUCTS: &str =
    "%x: f32[2,512] = input\n%w: f32[8,512] = input\n%b: f32[8] = input
    %small: f32[2,512] = map %x { tanh(x0) }
    %weights: f32[8,512] = map %w { clamp(x0, -1, 1) }
    %hidden: f32[2,8] = matmul %small, %weights, %b clamp=[-60,60]
    %v: f32[2,8] = const values=[1,-2,3,-4,5,-6,7,-8,0.5,0.25,0.1,0.2,0.3,0.4,0.6,0.7]
    %c: f32[2] = const values=[1,2]
    %y: f32[2,2] = matmul %hidden, %v, %c
    output %y";

/// Attention with whole quads, and with a mask and guards.
pub const ATTENTION: &str = "%q: f32[2,5,8] = input\n%k: f32[40,8] = input\n%m: f32[5,40] = input
    %plain: f32[5,2,8] = attention %q, %k, %k keys=40 depth=8 query_axis=0 \
        strides=[[40,8,1],[0,8,1],[0,8,1]] scale=0.25
    %masked: f32[5,2,5] = attention %q, %k, %k, %m keys=40 depth=7 query_axis=0 \
        strides=[[40,8,1],[0,8,1],[0,8,1],[0,40,1]] scale=0.25 causal=33 saturates=true guard=Nan
    output %plain\noutput %masked";

/// Each function of `i64`, on numbers that need both halves.
pub const WIDE_MAPS: &str = "%n: i32[5] = input
    %a: i64[5] = map %n { wide(x0) * wide(x0 * 70001) }
    %reversed: i64[5] = view %a offset=4 strides=[-1]
    %b: i64[5] = map %a, %reversed { select(less(x0, x1), min(x0, x1) - x1, max(x0, x1) + x0) }
    %flags: i32[5] = map %a, %b { equal(x0, x1) + 2 * less_equal(x0, x1) + int(x0) / 8 }
    %real: f32[5] = map %b { float(x0) }
    output %b\noutput %flags\noutput %real";

/// A manifest has no ranges, so these only compile.
pub const RANGED: &str = r#"range name="a" sizes=[1,700]
    range name="b" sizes=[1,9]
    %x: f32[{a},{b}] = input
    %sum: f32[1,{b}] = fold %x axis=0 { x0 + x1 }
    %turned: f32[{b},{a}] = view %x strides=[1,{b}]
    %shares: f32[{b},{a}] = softmax %turned
    %sizes: i64[3] = sizes values=[{a}, 4, {a*b}]
    output %sum
    output %shares
    output %sizes"#;

/// Each kernel that sums in blocks. They are too large to run.
pub const LONG_SUMS: &str = "%x: f32[1,1000,1000,1] = input\n%row: f32[1,1000000] = reshape %x
    %w: f32[1,1000000] = input\n%b: f32[1] = input
    %mean: f32[1,1,1,1] = average_pool %x window=[1000,1000]
    %sum: f32[1,1] = fold %row axis=1 { x0 + x1 }
    %sums: f32[1,1000000] = scan %row axis=1 { x0 + x1 }
    %shares: f32[1,1000000] = softmax %row
    %product: f32[1,1] = matmul %row, %w, %b
    output %mean\noutput %sum\noutput %sums\noutput %shares\noutput %product";

pub const ALL: [(&str, &str); 6] = [
    ("reductions", REDUCTIONS),
    ("bounded products", BOUNDED_PRODUCTS),
    ("attention", ATTENTION),
    ("wide maps", WIDE_MAPS),
    ("ranged", RANGED),
    ("long sums", LONG_SUMS),
];
