/* Decodes one crop of a sequential JPEG, straight to resized RGB. jpeg_header.py has read and checked the header.
 *
 * Blocks before and beside the crop are passed over without their values; those after it are never read.
 * The parts are included rather than linked, so that all of them inline into one function per instruction set.
 */
#include <stddef.h>

#include "huffman.c"
#include "vector.c"

#include "resize.c"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "only little-endian machines are supported"
#endif

enum { MAX_COMPONENTS = 3, MAX_MCU_BLOCKS = 10, PADDING = MAX_MCU_BLOCKS * MAX_BLOCK_BYTES + 16 };
enum { FIRST_RESTART_MARKER = 0xD0, END_OF_IMAGE = 0xD9 };

/* These two mirror the structures in compiled.py. */
typedef struct {
    int blocks_across, blocks_down; /* in a minimum coded unit (MCU); the first component has the most */
    const uint8_t *quantisation, *dc_codes, *ac_codes;
} Component;

typedef struct {
    const uint8_t *file;
    size_t file_size, scan_start;
    int width, height, restart_interval, component_count;
    Component components[MAX_COMPONENTS];
    double left, top, right, bottom;
    int mirror, size;
    uint8_t *out;
} Request;

typedef struct {
    Floats quantisation[MAX_COMPONENTS][8];
    Ints blocks[MAX_MCU_BLOCKS][8];
    Plane planes[MAX_COMPONENTS];
    Huffman *tables;
    const Huffman *dc_tables[MAX_COMPONENTS], *ac_tables[MAX_COMPONENTS];
    int mcus_across, first_column, end_column, next_row; /* in MCUs */

    uint8_t *data;      /* the scan without its escapes and markers */
    size_t *boundaries; /* the bit at which each restart interval starts, and the last one ends */
    int interval_mcus, interval, next_mcu;
    size_t position;
    int16_t dc[MAX_COMPONENTS];
} Decoder;

static int divide_up(int a, int b) { return (a + b - 1) / b; }

/* Takes in the whole scan whatever the crop, so that a file cut short is noticed whichever crop is drawn. */
static bool unescape_scan(Decoder *decoder, const Request *request, int intervals) {
    const uint8_t *from = request->file + request->scan_start, *end = request->file + request->file_size;
    uint8_t *to = decoder->data = malloc(end - from + PADDING);
    decoder->boundaries = calloc(intervals + 1, sizeof(size_t));
    if (!to || !decoder->boundaries) return false;
    for (int interval = 0; interval < intervals;) {
        const uint8_t *escape = memchr(from, 0xFF, end - from);
        if (!escape || escape + 1 == end) return false;
        memcpy(to, from, escape - from);
        to += escape - from;
        from = escape + (escape[1] == 0xFF ? 1 : 2);
        if (escape[1] == 0) {
            *to++ = 0xFF;
        } else if (escape[1] != 0xFF) {
            if (escape[1] != (interval + 1 == intervals ? END_OF_IMAGE : FIRST_RESTART_MARKER + interval % 8))
                return false;
            decoder->boundaries[++interval] = (size_t)(to - decoder->data) * 8;
        }
    }
    memset(to, 0, PADDING);
    return true;
}

static bool prepare_tables(Decoder *decoder, const Request *request) {
    Huffman *table = decoder->tables = malloc(2 * request->component_count * sizeof(Huffman));
    if (!table) return false;
    for (int c = 0; c < request->component_count; c++) {
        const Component *component = &request->components[c];
        for (int k = 0; k < 64; k++) {
            int row = BLOCK_POSITION[k] / 8, column = BLOCK_POSITION[k] % 8;
            decoder->quantisation[c][row][column] = component->quantisation[k] * DCT_SCALE[row] * DCT_SCALE[column] / 8;
        }
        if (!c || component->dc_codes != component[-1].dc_codes || component->ac_codes != component[-1].ac_codes) {
            if (!build_huffman(table++, component->dc_codes, false)) return false;
            if (!build_huffman(table++, component->ac_codes, true)) return false;
        }
        decoder->dc_tables[c] = table - 2;
        decoder->ac_tables[c] = table - 1;
    }
    return true;
}

static bool prepare_planes(Decoder *decoder, const Request *request) {
    const Component *luma = request->components;
    int mcu_width = 8 * luma->blocks_across, mcu_height = 8 * luma->blocks_down, tallest_filter = 0;
    decoder->mcus_across = divide_up(request->width, mcu_width);
    decoder->first_column = (int)request->left / mcu_width;
    decoder->end_column = divide_up(ceil(request->right), mcu_width);
    decoder->next_row = (int)request->top / mcu_height;
    for (int c = 0; c < request->component_count; c++) {
        Plane *plane = &decoder->planes[c];
        int x_step = luma->blocks_across / luma[c].blocks_across, y_step = luma->blocks_down / luma[c].blocks_down;
        if (!build_filter(&plane->across, request->left / x_step, request->right / x_step, request->size,
                          request->mirror) ||
            !build_filter(&plane->down, request->top / y_step, request->bottom / y_step, request->size, false))
            return false;
        tallest_filter = max(tallest_filter, plane->down.taps * y_step);
    }
    for (int c = 0; c < request->component_count; c++) {
        Plane *plane = &decoder->planes[c];
        plane->left = decoder->first_column * 8 * luma[c].blocks_across;
        plane->vectors = (decoder->end_column - decoder->first_column) * luma[c].blocks_across;
        /* Whichever plane looks furthest ahead has a whole row of MCUs decoded for all of them. */
        int rows = plane->down.taps + tallest_filter + 8 * luma[c].blocks_down;
        for (plane->ring_rows = 8; plane->ring_rows < rows;) plane->ring_rows *= 2;
        plane->strip = aligned_alloc(sizeof(Floats), (8 + plane->ring_rows) * plane->vectors * sizeof(Floats));
        if (!plane->strip) return false;
        memset(plane->strip, 0, 8 * plane->vectors * sizeof(Floats));
        plane->ring = plane->strip + 8 * plane->vectors;
    }
    return true;
}

static inline void start_interval(Decoder *decoder, int interval) {
    decoder->interval = interval;
    decoder->next_mcu = interval * decoder->interval_mcus;
    decoder->position = decoder->boundaries[interval];
    memset(decoder->dc, 0, sizeof decoder->dc);
}

static inline void read_mcu(Decoder *decoder, const Request *request, bool keep) {
    decoder->next_mcu++;
    size_t position = decoder->position;
    if (position >= decoder->boundaries[decoder->interval + 1]) return; /* damage: grey, as viewers show it */
    for (int c = 0, block = 0; c < request->component_count; c++)
        for (int left = request->components[c].blocks_across * request->components[c].blocks_down; left; left--)
            position = read_block(decoder->data, position, decoder->dc_tables[c], decoder->ac_tables[c],
                                  &decoder->dc[c], keep ? (int32_t *)decoder->blocks[block++] : NULL);
    decoder->position = position;
}

static inline void decode_mcu_row(Decoder *decoder, const Request *request) {
    int row = decoder->next_row++;
    for (int column = decoder->first_column; column < decoder->end_column; column++) {
        int mcu = row * decoder->mcus_across + column;
        if (mcu >= (decoder->interval + 1) * decoder->interval_mcus)
            start_interval(decoder, mcu / decoder->interval_mcus);
        while (decoder->next_mcu < mcu) read_mcu(decoder, request, false);
        read_mcu(decoder, request, true);
        for (int c = 0, block = 0; c < request->component_count; c++) {
            const Plane *plane = &decoder->planes[c];
            int across = request->components[c].blocks_across, down = request->components[c].blocks_down;
            for (int y = 0; y < down; y++) {
                Floats *samples = ring_row(plane, (row * down + y) * 8) + (column - decoder->first_column) * across;
                for (int x = 0; x < across; x++)
                    inverse_dct(decoder->blocks[block++], decoder->quantisation[c], samples + x, plane->vectors);
            }
        }
    }
}

static inline void decode_and_resize(Decoder *decoder, const Request *request) {
    int size = request->size;
    for (int y = 0; y < size; y++) {
        for (int c = 0; c < request->component_count; c++) {
            const Plane *plane = &decoder->planes[c];
            int rows_needed = plane->down.starts[y] + plane->down.taps;
            while (decoder->next_row * 8 * request->components[c].blocks_down < rows_needed)
                decode_mcu_row(decoder, request);
            resize_down(plane, y);
        }
        if (y % 8 == 7 || y == size - 1)
            write_strip(decoder->planes, request->component_count, y % 8 + 1, size,
                        request->out + (size_t)(y - y % 8) * size * 3);
    }
}

static bool run(Decoder *decoder, const Request *request) {
    if (!prepare_tables(decoder, request) || !prepare_planes(decoder, request)) return false;
    int mcus = decoder->mcus_across * divide_up(request->height, 8 * request->components[0].blocks_down);
    decoder->interval_mcus = request->restart_interval ? request->restart_interval : mcus;
    if (!unescape_scan(decoder, request, divide_up(mcus, decoder->interval_mcus))) return false;
    decode_and_resize(decoder, request);
    return true;
}

#if defined(__x86_64__) && !defined(PORTABLE)
#define AVX2_TARGET target("avx2,fma,bmi,bmi2")
#define HAS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"))
#else
#define AVX2_TARGET
#define HAS_AVX2 false
#endif

__attribute__((flatten, AVX2_TARGET)) static bool run_avx2(Decoder *decoder, const Request *request) {
    return run(decoder, request);
}

bool uses_avx2(void) { return HAS_AVX2; }

/* False leaves the file to Pillow. Short of memory, that depends on the file alone, and never on the crop. */
__attribute__((flatten)) bool decode_crop(const Request *request) {
    Decoder decoder = {0};
    bool done = HAS_AVX2 ? run_avx2(&decoder, request) : run(&decoder, request);
    for (int c = 0; c < MAX_COMPONENTS; c++) {
        Plane *plane = &decoder.planes[c];
        free(plane->across.starts);
        free(plane->across.weights);
        free(plane->down.starts);
        free(plane->down.weights);
        free(plane->strip);
    }
    free(decoder.tables);
    free(decoder.data);
    free(decoder.boundaries);
    return done;
}
