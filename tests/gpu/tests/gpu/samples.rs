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

/// What `DynamicQuantizeLinear` and `MatMulInteger` become.
pub const DYNAMIC_PRODUCT: &str = "%x: f32[400,4] = input
    %flat: f32[1600] = reshape %x
    %least: f32[1] = fold %flat axis=0 { min(x0, x1) }
    %most: f32[1] = fold %flat axis=0 { max(x0, x1) }
    %scale: f32[1] = map %least, %most { (max(x1, 0.0) - min(x0, 0.0)) / 255.0 }
    %zero: u8[1] = map %least, %scale { int(round_even(min(x0, 0.0) * -1.0 / x1)) }
    %bytes: u8[400,4] = map %x, %scale, %zero { int(round_even(x0 / x1) + float(x2)) }
    %centred: i16[400,4] = map %bytes, %zero { x0 - x1 }
    %w: i8[2,4] = const values=[1, -128, 127, 4, 55, -6, 7, 88]
    %b: i32[2] = const values=[0, 0]
    %y: i32[400,2] = matmul %centred, %w, %b
    output %y";

/// Products of nibbles, of scaled weights and of `i16`, and a depthwise layer within a pointwise one.
pub const NARROW_PRODUCTS: &str = "%x: f32[2,12] = input\n%b: f32[2] = const values=[1,2]
    %nibbles: u8[2,2,4] = const values=[1,35,69,103,137,171,205,239,254,220,186,152,118,84,50,16]
    %scales: f32[2,2] = const values=[0.5,1,2,3]
    %blocks: f32[2,2] = block_matmul %x, %nibbles, %scales, %scales, %b
    %bytes: i8[2,3] = const values=[-128,127,3,-4,5,60]
    %scaled: f32[8,2] = matmul %x, %bytes, %b scales=[0.5,2] zero_points=[3,-1]
    %n: i16[4,3] = input\n%c: i32[2] = input
    %sums: i32[4,2] = matmul %n, %bytes, %c
    %short: i16[4,2] = map %sums { x0 / 9 }
    %image: f32[1,2,3,4] = reshape %x\n%d: f32[4] = input
    %taps: f32[4,1,2,1] = const values=[1,2,3,4,5,6,7,8]
    %filtered: f32[1,2,3,4] = conv %image, %taps, %d groups=4 pad=[[0,0],[1,0]]
    %mixing: f32[2,1,1,4] = input
    %mixed: f32[1,2,3,2] = conv %filtered, %mixing, %b
    output %blocks\noutput %scaled\noutput %short\noutput %mixed";

/// A product that stages its tiles, and one that loads 16 bytes at a time.
pub const LARGE_PRODUCTS: &str =
    "%x: f32[2050,16] = input\n%w: f32[64,16] = input\n%b: f32[64] = input
    %staged: f32[2050,64] = matmul %x, %w, %b
    %k: i8[5,16] = input\n%c: i32[5] = input
    %many: u8[4096,16] = input
    %sums: i32[4096,5] = matmul %many, %k, %c
    output %staged\noutput %sums";

/// A loop whose rows are moved as bytes, as words and as quads.
pub const LOOP: &str = "%x: i8[11,7] = input\n%y: i8[11,12] = input\n%z: i8[11,16] = input
    %first: i8[7] = input
    %last: i8[7], %xs: i8[11,7], %ys: i8[11,12], %zs: i8[11,16] = loop %first, %x, %y, %z \
        count=11 reversed=true carried=1 scanned=3
        %old: i8[7] = input\n%x: i8[7] = input\n%y: i8[12] = input\n%z: i8[16] = input
        %next: i8[7] = map %old, %x { x1 - max(min(x0, 40), -40) }
        %half: i8[12] = map %y { x0 / 2 }
        %third: i8[16] = map %z { x0 / 3 }
        output %next\noutput %next\noutput %half\noutput %third
    end
    output %last\noutput %xs\noutput %ys\noutput %zs";

/// A manifest has no ranges, so these only compile.
pub const RANGED: &str = r#"range name="a" sizes=[1,700]
    range name="b" sizes=[1,19]
    %x: f32[{a},{b}] = input
    %sum: f32[1,{b}] = fold %x axis=0 { x0 + x1 }
    %turned: f32[{b},{a}] = view %x strides=[1,{b}]
    %shares: f32[{b},{a}] = softmax %turned
    %sizes: i64[3] = sizes values=[{a}, 4, {a*b}]
    %bias: f32[700] = input
    %pairs: f32[{a},{a}] = matmul %x, %x, %bias
    output %sum
    output %shares
    output %sizes
    output %pairs"#;

/// Each kernel that sums in blocks. They are too large to run.
pub const LONG_SUMS: &str = "%x: f32[1,1000,1000,1] = input\n%row: f32[1,1000000] = reshape %x
    %w: f32[1,1000000] = input\n%b: f32[1] = input
    %mean: f32[1,1,1,1] = average_pool %x window=[1000,1000]
    %sum: f32[1,1] = fold %row axis=1 { x0 + x1 }
    %sums: f32[1,1000000] = scan %row axis=1 { x0 + x1 }
    %shares: f32[1,1000000] = softmax %row
    %product: f32[1,1] = matmul %row, %w, %b
    output %mean\noutput %sum\noutput %sums\noutput %shares\noutput %product";

pub const ALL: [(&str, &str); 10] = [
    ("reductions", REDUCTIONS),
    ("bounded products", BOUNDED_PRODUCTS),
    ("attention", ATTENTION),
    ("wide maps", WIDE_MAPS),
    ("dynamic product", DYNAMIC_PRODUCT),
    ("narrow products", NARROW_PRODUCTS),
    ("large products", LARGE_PRODUCTS),
    ("loop", LOOP),
    ("ranged", RANGED),
    ("long sums", LONG_SUMS),
];
