/* Elementary functions and random bits, for a whole vector at once. They follow `vectors.h`. */

enum { SINGLE = sizeof(real) == 4, FRACTION_BITS = SINGLE ? 23 : 52, BIAS = SINGLE ? 127 : 1023 };
typedef __typeof__(__builtin_choose_expr(SINGLE, (uint32_t)0, (uint64_t)0)) word;
typedef word words __attribute__((vector_size(VECTOR_BYTES)));
static const vector ZERO = {0};
typedef __typeof__(ZERO < ZERO) integers;

INLINE vector all(real value) { return value - ZERO; }

INLINE vector where(integers condition, vector a, vector b) {
    return (vector)((condition & (integers)a) | (~condition & (integers)b));
}

#define BY_LANE(name)                                                                              \
    INLINE vector name##_of(vector x) {                                                            \
        real lanes[LANES];                                                                         \
        memcpy(lanes, &x, sizeof x);                                                               \
        EACH(n, LANES)                                                                             \
            lanes[n] = SINGLE ? __builtin_##name##f(lanes[n]) : __builtin_##name(lanes[n]);        \
        memcpy(&x, lanes, sizeof x);                                                               \
        return x;                                                                                  \
    }
BY_LANE(sqrt)
BY_LANE(floor)
BY_LANE(sin)
BY_LANE(cos)

/* The polynomial with these coefficients, the constant first. */
INLINE vector polynomial(vector x, const real *coefficients, count terms) {
    vector sum = all(coefficients[terms - 1]);
    UNROLLED(i, terms - 1) sum = sum * x + coefficients[terms - 2 - i];
    return sum;
}

/* Beyond these, the exponential is taken to be 0 and infinite. */
#define LEAST_EXPONENT ((real)(SINGLE ? -87.3 : -708.3))
#define MOST_EXPONENT ((real)(SINGLE ? 88.37 : 709.4))

/* exp(x) = power × (1 + rest), with a power of two. Keeping them apart gives expm1 too. */
typedef struct { vector power, rest; } exponential;

INLINE exponential split_exp(vector x) {
    x = where(x > MOST_EXPONENT, all(MOST_EXPONENT), x);
    x = where(x < LEAST_EXPONENT, all(LEAST_EXPONENT), x);
    /* Adding this rounds a number to a whole one, and leaves that in the lowest bits. */
    const real shift = SINGLE ? 0x1.8p23 : 0x1.8p52;
    const vector shifted = x * (real)1.4426950408889634 + shift, n = shifted - shift;
    /* ln 2 is split in two, so that the first product is exact. */
    const vector r = (x - n * (real)0.693359375) + n * (real)2.121944400546905827679e-4;
    static const real taylor[] = {
        1. / 2,     1. / 6,      1. / 24,      1. / 120,      1. / 720,       1. / 5040,
        1. / 40320, 1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800,
    };
    const words exponent = (words)shifted - (words)all(shift) + BIAS;
    const vector rest = r + r * r * polynomial(r, taylor, SINGLE ? 6 : 12);
    return (exponential){(vector)(exponent << FRACTION_BITS), rest};
}

INLINE vector exp_of(vector x) {
    const exponential e = split_exp(x);
    const vector finite = where(x < LEAST_EXPONENT, ZERO, e.power * e.rest + e.power);
    return where(x > MOST_EXPONENT, all(__builtin_inf()), finite);
}

INLINE vector finite_expm1(vector x) {
    const exponential e = split_exp(x);
    return e.power * e.rest + (e.power - 1);
}

INLINE vector expm1_of(vector x) {
    return where(x > MOST_EXPONENT, all(__builtin_inf()), finite_expm1(x));
}

INLINE vector tanh_of(vector x) {
    const vector expm1 = finite_expm1(x + x);
    return expm1 / (expm1 + 2);
}

/* With x = 2ⁿ m and m between √½ and √2, ln m = 2 artanh((m − 1) / (m + 1)). */
INLINE vector log_of(vector x) {
    const integers n = (integers)((words)x - (words)all(0.7071067811865476)) >> FRACTION_BITS;
    const vector m = (vector)((words)x - ((words)n << FRACTION_BITS));
    const vector s = (m - 1) / (m + 1);
    static const real odd[] = {
        2, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21,
    };
    const vector of_power = __builtin_convertvector(n, vector) * (real)0.6931471805599453;
    const vector usual = of_power + s * polynomial(s * s, odd, SINGLE ? 5 : 11);
    const vector positive = where(x < (real)__builtin_inf(), usual, x);
    return where(x == 0, all(-__builtin_inf()), where(x < 0, all(__builtin_nan("")), positive));
}

/* Giles's (2010) approximation in single precision, from which JAX's Gaussian noise comes too. */
INLINE vector erf_inv_of(vector x) {
    static const real centre[] = {
        1.50140941,      0.246640727,    -0.00417768164, -0.00125372503, 0.00021858087,
        -4.39150654e-06, -3.5233877e-06, 3.43273939e-07, 2.81022636e-08,
    };
    static const real tail[] = {
        2.83297682,     1.00167406,    0.00943887047,  -0.0076224613,   0.00573950773,
        -0.00367342844, 0.00134934322, 0.000100950558, -0.000200214257,
    };
    const vector w = -log_of((1 - x) * (1 + x));
    const vector far = where(w < (real)__builtin_inf(), polynomial(sqrt_of(w) - 3, tail, 9), w);
    return x * where(w < 5, polynomial(w - (real)2.5, centre, 9), far);
}

typedef struct { words first, second; } pair;

/* Threefry-2×32 with 20 rounds (Salmon et al. 2011), of the counter (0, `counter`). */
INLINE pair threefry(words key_first, words key_second, words counter) {
    static const int rotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
    const words keys[] = {key_first, key_second, key_first ^ key_second ^ 0x1BD11BDA};
    pair x = {keys[0], counter + keys[1]};
    UNROLLED(group, 5) {
        UNROLLED(round, 4) {
            const int bits = rotations[group % 2][round];
            x.first += x.second;
            x.second = ((x.second << bits) | (x.second >> (32 - bits))) ^ x.first;
        }
        x.first += keys[(group + 1) % 3];
        x.second += keys[(group + 2) % 3] + (word)(group + 1);
    }
    return x;
}

INLINE words random_bits(words key_first, words key_second, words counter) {
    const pair x = threefry(key_first, key_second, counter);
    return x.first ^ x.second;
}
