/* Eight lanes in the vector syntax of GCC and Clang, and the inverse DCT in those terms. */
#include <stdint.h>

typedef float Floats __attribute__((vector_size(32), may_alias));
typedef int32_t Ints __attribute__((vector_size(32), may_alias));
typedef uint8_t Bytes __attribute__((vector_size(32), may_alias));

#ifdef __clang__
#define SHUFFLE(Index, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(Index, a, b, ...) __builtin_shuffle(a, b, (Index){__VA_ARGS__})
#endif

static inline void transpose(Floats rows[8]) {
    Floats twos[8], fours[8];
    for (int i = 0; i < 8; i += 2) {
        twos[i] = SHUFFLE(Ints, rows[i], rows[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        twos[i + 1] = SHUFFLE(Ints, rows[i], rows[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
    for (int i = 0; i < 4; i++) {
        int from = i / 2 * 4 + i % 2;
        fours[2 * i] = SHUFFLE(Ints, twos[from], twos[from + 2], 0, 1, 8, 9, 4, 5, 12, 13);
        fours[2 * i + 1] = SHUFFLE(Ints, twos[from], twos[from + 2], 2, 3, 10, 11, 6, 7, 14, 15);
    }
    for (int i = 0; i < 4; i++) {
        rows[i] = SHUFFLE(Ints, fours[i], fours[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        rows[i + 4] = SHUFFLE(Ints, fours[i], fours[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
}

static inline void clamp(Floats *values, float low, float high) {
    float *lanes = (float *)values;
#pragma GCC unroll 1 /* left as a loop, this becomes two vector instructions */
    for (int i = 0; i < 8; i++) {
        float at_least_low = lanes[i] > low ? lanes[i] : low;
        lanes[i] = at_least_low < high ? at_least_low : high;
    }
}

/* The factorisation of Arai, Agui and Nakajima leaves these factors to the quantisation table. */
static const float DCT_SCALE[8] = {1, 1.387039845, 1.306562965, 1.175875602, 1, 0.785694958, 0.541196100, 0.275899379};

static inline void inverse_dct_columns(Floats v[8]) {
    Floats sum04 = v[0] + v[4], difference04 = v[0] - v[4], sum26 = v[2] + v[6];
    Floats rotated26 = (v[2] - v[6]) * 1.414213562f - sum26;
    Floats even[4] = {sum04 + sum26, difference04 + rotated26, difference04 - rotated26, sum04 - sum26};

    Floats sum53 = v[5] + v[3], difference53 = v[5] - v[3], sum17 = v[1] + v[7], difference17 = v[1] - v[7];
    Floats shared = (difference53 + difference17) * 1.847759065f, odd[4];
    odd[0] = sum17 + sum53;
    odd[1] = shared - difference53 * 2.613125930f - odd[0];
    odd[2] = (sum17 - sum53) * 1.414213562f - odd[1];
    odd[3] = shared - difference17 * 1.082392200f - odd[2];

    for (int i = 0; i < 4; i++) {
        v[i] = even[i] + odd[i];
        v[7 - i] = even[i] - odd[i];
    }
}

/* From a transposed block, which is left holding zeros, to eight rows of samples centred on 0. */
static inline void inverse_dct(Ints block[8], const Floats quantisation[8], Floats *samples, size_t stride) {
    Floats v[8];
    for (int i = 0; i < 8; i++) {
        v[i] = __builtin_convertvector(block[i], Floats) * quantisation[i];
        block[i] = (Ints){0};
    }
    inverse_dct_columns(v);
    transpose(v);
    inverse_dct_columns(v);
    for (int i = 0; i < 8; i++) {
        clamp(&v[i], -128, 127);
        samples[i * stride] = v[i];
    }
}
