/* Antialiased bilinear resizing, with the weights of Pillow and torchvision, and conversion to RGB.
 *
 * Each plane is resized from its own resolution, so chroma is never upsampled and only output pixels are converted.
 * Output is made in strips of eight rows. Transposed, a strip has one vector per column, so both passes are sums
 * of whole vectors.
 */
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    int low, high;  /* the samples that the crop touches; no others are read */
    int taps;
    int *starts;    /* by output pixel: the first of its `taps` samples */
    float *weights; /* by output pixel, then by tap */
} Filter;

static inline int min(int a, int b) { return a < b ? a : b; }
static inline int max(int a, int b) { return a > b ? a : b; }

/* Maps samples `from` to `to` onto `size` pixels. False if memory ran out. */
static bool build_filter(Filter *filter, double from, double to, int size, bool reverse) {
    double step = (to - from) / size, radius = step > 1 ? step : 1;
    int low = filter->low = floor(from), high = filter->high = ceil(to);
    int taps = filter->taps = min(ceil(2 * radius), high - low);
    int padded_size = size + 7; /* vectors run past the last pixel */
    filter->starts = malloc(padded_size * sizeof(int));
    filter->weights = malloc((size_t)padded_size * taps * sizeof(float));
    if (!filter->starts || !filter->weights) return false;
    for (int pixel = 0; pixel < padded_size; pixel++) {
        double centre = from + ((reverse ? max(size - 1 - pixel, 0) : min(pixel, size - 1)) + 0.5) * step;
        int start = filter->starts[pixel] = min(max(centre - radius + 0.5, low), high - taps);
        float *weights = filter->weights + (size_t)pixel * taps, offset = start + 0.5 - centre, total = 0;
        for (int tap = 0; tap < taps; tap++) {
            float weight = (float)radius - fabsf(offset + tap);
            total += weights[tap] = weight > 0 ? weight : 0;
        }
        for (int tap = 0; tap < taps; tap++) weights[tap] /= total;
    }
    return true;
}

/* One component of the crop, widened to whole blocks. Only the latest rows are kept, so that they stay in cache. */
typedef struct {
    Filter across, down;
    int left;       /* the first column held */
    size_t vectors; /* in a row */
    int ring_rows;  /* a power of two */
    Floats *ring;
    Floats *strip;  /* 8 × 8 tiles, side by side */
} Plane;

static inline Floats *ring_row(const Plane *plane, int row) {
    return plane->ring + (row & (plane->ring_rows - 1)) * plane->vectors;
}

static inline void resize_down(const Plane *plane, int y) {
    int taps = plane->down.taps;
    size_t vectors = plane->vectors;
    Floats *restrict out = plane->strip + y % 8;
    for (int tap = 0; tap < taps; tap += 4) {
        const Floats *rows[4];
        float weights[4];
        for (int i = 0; i < 4; i++) {
            rows[i] = ring_row(plane, plane->down.starts[y] + min(tap + i, taps - 1));
            weights[i] = tap + i < taps ? plane->down.weights[(size_t)y * taps + tap + i] : 0;
        }
        for (size_t x = 0; x < vectors; x++) {
            Floats sum = rows[0][x] * weights[0] + rows[1][x] * weights[1] + rows[2][x] * weights[2] +
                         rows[3][x] * weights[3];
            if (tap) sum += out[8 * x];
            out[8 * x] = sum;
        }
    }
}

static inline void sum_columns(const Plane *plane, int x, int taps, Floats *restrict out) {
    for (size_t i = 0; i < 8; i++) {
        const Floats *columns = plane->strip + (plane->across.starts[x + i] - plane->left);
        const float *weights = plane->across.weights + (x + i) * taps;
        Floats sum = columns[0] * weights[0];
        for (int tap = 1; tap < taps; tap++) sum += columns[tap] * weights[tap];
        out[i] = sum;
    }
}

/* Output columns `x` to `x` + 7 of a transposed strip. The usual numbers of taps get unrolled copies. */
static inline void resize_across(const Plane *plane, int x, Floats out[8]) {
    int taps = plane->across.taps;
    if (taps == 2) sum_columns(plane, x, 2, out);
    else if (taps == 3) sum_columns(plane, x, 3, out);
    else if (taps == 4) sum_columns(plane, x, 4, out);
    else sum_columns(plane, x, taps, out);
}

/* From columns of Y, Cb and Cr to rows of one pixel per lane, whose bytes are R, G, B and 0. */
static inline void to_rgb(Floats tiles[3][8], Floats rows[8]) {
    for (int i = 0; i < 8; i++) {
        Floats y = tiles[0][i] + 128.5f, cb = tiles[1][i], cr = tiles[2][i];
        Floats rgb[3] = {y + 1.402f * cr, y - 0.344136f * cb - 0.714136f * cr, y + 1.772f * cb};
        Ints pixels = {0};
        for (int channel = 0; channel < 3; channel++) {
            clamp(&rgb[channel], 0, 255);
            pixels |= __builtin_convertvector(rgb[channel], Ints) << 8 * channel;
        }
        rows[i] = (Floats)pixels;
    }
    transpose(rows);
}

static inline void write_strip(const Plane *planes, int plane_count, int rows, int size, uint8_t *out) {
    for (int p = 0; p < plane_count; p++)
        for (size_t x = 0; x < planes[p].vectors; x++) transpose(planes[p].strip + 8 * x);
    Floats tiles[3][8] = {0}, pixels[8];
    for (int x = 0; x < size; x += 8) {
        for (int p = 0; p < plane_count; p++) resize_across(&planes[p], x, tiles[p]);
        to_rgb(tiles, pixels);
        for (int y = 0; y < rows; y++) {
            Bytes padded = (Bytes)pixels[y];
            Bytes packed = SHUFFLE(Bytes, padded, padded, 0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 15, 15, 15, 15,
                                   16, 17, 18, 20, 21, 22, 24, 25, 26, 28, 29, 30, 31, 31, 31, 31);
            uint8_t *to = out + ((size_t)y * size + x) * 3;
            if (x + 8 <= size) {
                memcpy(to, &packed, 16);
                memcpy(to + 12, (uint8_t *)&packed + 16, 12);
            } else {
                for (int i = 0; i < size - x; i++) memcpy(to + 3 * i, (uint8_t *)&pixels[y] + 4 * i, 3);
            }
        }
    }
}
