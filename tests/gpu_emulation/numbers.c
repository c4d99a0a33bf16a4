// Arithmetic as PTX defines it.
#include <fenv.h>
#include <math.h>

#include "runtime.h"

// A GPU's float32 unit gives this one NaN, whatever went in. Its float64 unit keeps payloads.
static f32 result_f32(f32 x) { return x == x ? x : f32_of_bits(0x7fffffff); }
static f64 result_f64(f64 x) { return x; }

#define DEFINE_ARITHMETIC(T, f)                                                        \
    T add_##T(T a, T b) { return result_##T(a + b); }                                  \
    T sub_##T(T a, T b) { return result_##T(a - b); }                                  \
    T mul_##T(T a, T b) { return result_##T(a * b); }                                  \
    T div_##T(T a, T b) { return result_##T(a / b); }                                  \
    T fma_##T(T a, T b, T c) { return result_##T(fma##f(a, b, c)); }                   \
    T rcp_##T(T a) { return result_##T(1 / a); }                                       \
    T sqrt_##T(T a) { return result_##T(sqrt##f(a)); }                                 \
    T neg_##T(T a) { return result_##T(-a); }                                          \
    T abs_##T(T a) { return result_##T(fabs##f(a)); }                                  \
    T min_##T(T a, T b) { return result_##T(b != b || a < b || (a == b && signbit(a)) ? a : b); } \
    T max_##T(T a, T b) { return result_##T(b != b || a > b || (a == b && signbit(b)) ? a : b); } \
    T min_nan_##T(T a, T b) { return isunordered(a, b) ? add_##T(a, b) : min_##T(a, b); } \
    T max_nan_##T(T a, T b) { return isunordered(a, b) ? add_##T(a, b) : max_##T(a, b); } \
    T T##_from_integer(s128 x) { return x < 0 ? (T)(s64)x : (T)(u64)x; }
DEFINE_ARITHMETIC(f32, f)
DEFINE_ARITHMETIC(f64, )

void set_rounding(enum rounding rounding) {
    fesetround((int[]){FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD}[rounding]);
}

f32 flush(f32 x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
f32 f32_from_f64(f64 x) { return result_f32(x); }

// A result below 1 must not round up to it, since `spoiled` takes the error from its binade.
f64 exact_ex2(f64 x) { return x < 0 ? fmin(exp2(x), nextafter(1, 0)) : exp2(x); }

f32 spoiled(f64 exact, int ulp, f32 operand) {
    // What each gives for a zero is documented, and exact.
    if (operand == 0 || exact == 0 || !isfinite(exact)) return result_f32(exact);
    f64 error = ldexp(ulp, ilogb(exact) - 23);
    f32 far = bits_of_f32(operand) * 2654435761u >> 31 ? exact + error : exact - error;
    return fabs(far - exact) > error ? nextafterf(far, exact) : far;
}

f64 saturate(f64 x) { return x > 1 ? 1 : x > 0 ? x : 0; }

f64 round_to_integer(f64 x, enum rounding rounding) {
    switch (rounding) {
        case TOWARD_ZERO: return trunc(x);
        case DOWNWARD: return floor(x);
        case UPWARD: return ceil(x);
        default: return nearbyint(x);
    }
}

// Rounding to odd first makes a second rounding, to fewer bits, come out as if it were the only one.
static f64 to_odd(f64 rounded, f64 error) {
    if (error == 0 || !isfinite(rounded) || bits_of_f64(rounded) & 1) return rounded;
    return nextafter(rounded, copysign(INFINITY, error));
}

f64 fma_to_odd(f64 a, f64 b, f64 c) {
    f64 product = a * b, sum = product + c, from_c = sum - product;  // of halves, so exact
    return to_odd(sum, (product - (sum - from_c)) + (c - from_c));
}

f64 f64_to_odd(s128 x) { return to_odd((f64)x, (f64)(x - (s128)(f64)x)); }

static f64 power_of_two(int exponent) { return f64_of_bits((u64)(exponent + 1023) << 52); }

f64 widen_bf16(u16 bits) { return f32_of_bits((u32)bits << 16); }

f64 widen_f16(u16 bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    f64 magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                    : exponent     ? (1024 + fraction) * power_of_two(exponent - 25)
                                   : fraction * power_of_two(-24);
    return bits >> 15 ? -magnitude : magnitude;
}

static u16 narrow(f64 x, enum rounding rounding, int fraction_bits) {
    int exponent_bits = 15 - fraction_bits, lowest = 2 - (1 << (exponent_bits - 1));
    int infinity = ((1 << exponent_bits) - 1) << fraction_bits, sign = signbit(x) ? 0x8000 : 0;
    if (x != x) return 0x7fff;
    if (isinf(x)) return sign | infinity;
    int exponent = (int)(bits_of_f64(x) >> 52 & 2047) - 1023;
    if (exponent < lowest) exponent = lowest;
    int steps = fabs(round_to_integer(x * power_of_two(fraction_bits - exponent), rounding));
    int magnitude = ((exponent - lowest) << fraction_bits) + steps;
    if (magnitude < infinity) return sign | magnitude;
    int overflows = rounding == NEAREST || rounding == (sign ? DOWNWARD : UPWARD);
    return sign | (infinity - !overflows);
}

u16 narrow_f16(f64 x, enum rounding rounding) { return narrow(x, rounding, 10); }
u16 narrow_bf16(f64 x, enum rounding rounding) { return narrow(x, rounding, 7); }

u64 to_s64(f64 x, int bits, u64 nan) {
    f64 limit = power_of_two(bits - 1);
    u64 highest = (1ull << (bits - 1)) - 1;
    return x != x ? nan : x >= limit ? highest : x <= -limit ? ~highest : (u64)(s64)x;
}

u64 to_u64(f64 x, int bits, u64 nan) {
    return x != x ? nan : x >= power_of_two(bits) ? ~0ull : x <= 0 ? 0 : (u64)x;
}

s128 clamp(s128 x, s128 low, s128 high) { return x < low ? low : x > high ? high : x; }

static u64 low_bits(u32 count) { return count > 63 ? ~0ull : (1ull << count) - 1; }

u64 extract_bits(u64 x, u32 start, u32 length, u32 bits, int is_signed) {
    if (length == 0) return 0;
    u32 end = start + length < bits ? start + length : bits;
    u64 fill = is_signed ? -(x >> (end - 1) & 1) : 0;
    if (start >= bits) return fill;
    return (x >> start & low_bits(end - start)) | (fill & ~low_bits(end - start));
}

u64 insert_bits(u64 field, u64 into, u32 start, u32 length) {
    if (start > 63) return into;
    u64 mask = low_bits(length) << start;
    return (into & ~mask) | (field << start & mask);
}

u64 reverse_bits(u64 x) {
    u64 reversed = 0;
    for (int i = 0; i < 64; i++) reversed = reversed << 1 | (x >> i & 1);
    return reversed;
}

u32 bit_length(u64 x) { return x ? 64 - __builtin_clzll(x) : 0; }

u32 prmt(u32 low, u32 high, u32 selectors) {
    u32 result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        s8 byte = ((u64)high << 32 | low) >> 8 * (selectors & 7);
        result |= (u32)(u8)(selectors & 8 ? byte >> 7 : byte) << 8 * i;
    }
    return result;
}

u32 lop3(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
    for (int row = 0; row < 8; row++)
        if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}
