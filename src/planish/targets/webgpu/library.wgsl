// What WGSL lacks. A 64-bit integer is a vec2<u32> of its low and high words; an f16 is its bits in a u32.

// A value that the shader compiler cannot see through, since it takes floats to be finite and their sums to associate.
fn opaque(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) + zero()); }

fn is_number(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) <= 0x7f800000u; }

fn add64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let low = a.x + b.x;
    return vec2(low, a.y + b.y + u32(low < a.x));
}

fn sub64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return vec2(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }

fn neg64(a: vec2<u32>) -> vec2<u32> { return sub64(vec2(0u), a); }

fn is_negative64(a: vec2<u32>) -> bool { return a.y >= 0x80000000u; }

fn abs64(a: vec2<u32>) -> vec2<u32> { return select(a, neg64(a), is_negative64(a)); }

fn mul64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let x = vec2(a.x & 0xffffu, a.x >> 16u);
    let y = vec2(b.x & 0xffffu, b.x >> 16u);
    let first = x.y * y.x + ((x.x * y.x) >> 16u);
    let second = x.x * y.y + (first & 0xffffu);
    return vec2(a.x * b.x, x.y * y.y + (first >> 16u) + (second >> 16u) + a.x * b.y + a.y * b.x);
}

fn lt_u64(a: vec2<u32>, b: vec2<u32>) -> bool { return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x)); }

fn lt_i64(a: vec2<u32>, b: vec2<u32>) -> bool { return lt_u64(a ^ vec2(0u, 0x80000000u), b ^ vec2(0u, 0x80000000u)); }

fn shl64(a: vec2<u32>, n: vec2<u32>) -> vec2<u32> {
    let by = n.x & 31u;
    return select(vec2(a.x << by, (a.y << by) | ((a.x >> 1u) >> (31u - by))), vec2(0u, a.x << by), n.x >= 32u);
}

fn shr_u64(a: vec2<u32>, n: vec2<u32>) -> vec2<u32> {
    let by = n.x & 31u;
    return select(vec2((a.x >> by) | ((a.y << 1u) << (31u - by)), a.y >> by), vec2(a.y >> by, 0u), n.x >= 32u);
}

fn shr_i64(a: vec2<u32>, n: vec2<u32>) -> vec2<u32> {
    let sign = vec2(bitcast<u32>(bitcast<i32>(a.y) >> 31u));
    return shr_u64(a ^ sign, n) ^ sign;
}

// Some drivers round twice above 2^31.
fn f32_of_u32(a: u32) -> f32 { return select(f32(i32(a)), f32(i32((a >> 1u) | (a & 1u))) * 2.0, a >= 0x80000000u); }

fn f32_of_u64(a: vec2<u32>) -> f32 {
    if a.y == 0u { return f32_of_u32(a.x); }
    let spare = countLeadingZeros(a.y);
    let top = shl64(a, vec2(spare, 0u));
    // The bits that are dropped still break a tie.
    return f32_of_u32(top.y | u32(top.x != 0u)) * bitcast<f32>((159u - spare) << 23u);
}

fn f32_of_i64(a: vec2<u32>) -> f32 {
    return bitcast<f32>(bitcast<u32>(f32_of_u64(abs64(a))) | (a.y & 0x80000000u));
}

fn integer_of_f32(x: f32) -> vec2<u32> {
    let bits = bitcast<u32>(x);
    let exponent = (bits >> 23u) & 255u;
    let mantissa = vec2((bits & 0x7fffffu) | 0x800000u, 0u);
    let up = shl64(mantissa, vec2((exponent - 150u) & 63u, 0u));
    let magnitude = select(shr_u64(mantissa, vec2(min(150u - exponent, 63u), 0u)), up, exponent >= 150u);
    return select(magnitude, neg64(magnitude), bits >= 0x80000000u);
}

// Adds 18 more bits to a quotient that is too small.
fn refined_quotient(quotient: vec2<u32>, a: vec2<u32>, b: vec2<u32>, inverse: f32) -> vec2<u32> {
    return add64(quotient, integer_of_f32(f32_of_u64(sub64(a, mul64(quotient, b))) * inverse));
}

// Exact, and with no loop. The inverse is too small by more than any device's error, so no step overshoots.
fn div_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    if (a.y | b.y) == 0u { return vec2(a.x / b.x, 0u); }
    let inverse = (1.0f - 0x1p-19f) / f32_of_u64(b);
    var quotient = integer_of_f32(f32_of_u64(a) * inverse);
    quotient = refined_quotient(quotient, a, b, inverse);
    quotient = refined_quotient(quotient, a, b, inverse);
    quotient = refined_quotient(quotient, a, b, inverse);
    return add64(quotient, vec2(u32(!lt_u64(sub64(a, mul64(quotient, b)), b)), 0u));
}

fn div_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let quotient = div_u64(abs64(a), abs64(b));
    return select(quotient, neg64(quotient), is_negative64(a ^ b));
}

// WGSL's own conversions may flush subnormals, and leave infinities undefined.
fn f32_of_f16(h: u32) -> f32 {
    let magnitude = h & 0x7fffu;
    let normal = (magnitude << 13u) + select(0x38000000u, 0x70000000u, magnitude >= 0x7c00u);
    let subnormal = bitcast<u32>(f32(magnitude) * 0x1p-24f);
    return bitcast<f32>(select(normal, subnormal, magnitude < 0x400u) | ((h & 0x8000u) << 16u));
}

fn f16_of_f32(x: f32) -> u32 {
    let bits = bitcast<u32>(x) & 0x7fffffffu;
    let normal = min((bits - 0x38000000u + 0xfffu + ((bits >> 13u) & 1u)) >> 13u, 0x7c00u);
    let subnormal = u32(round(bitcast<f32>(min(bits, 0x38800000u)) * 0x1p24f));
    let magnitude = select(select(normal, subnormal, bits < 0x38800000u), 0x7e00u, bits > 0x7f800000u);
    return magnitude | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}
