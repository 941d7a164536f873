/* Huffman decoding of a sequential JPEG scan (ITU-T T.81, annex F.2), which is most of the cost of a photo.
 *
 * Each table look-up waits for the one before, so an entry holds two symbols where both codes fit in its index.
 */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
    DC_INDEX_BITS = 8,
    AC_INDEX_BITS = 10,
    MAX_CODE_BITS = 16,
    LAST_COEFFICIENT = 63,
    END_OF_BLOCK = 64,                /* an advance that leaves the block from anywhere */
    MAX_BLOCK_BYTES = 64 * 32 / 8,    /* a code and its value are under 32 bits */
};

/* One symbol, or two. Lengths count from where the look-up began. */
typedef struct {
    uint8_t bits, advance;             /* to the end of the last symbol's value; 0 if its code outruns the index */
    uint8_t first_bits, first_advance; /* the same, if there is only one symbol */
    int16_t first_value;               /* of two symbols: the first one's value lies within the index */
    uint16_t value_mask;               /* the last one's need not */
} Entry;

typedef struct {
    Entry entries[1 << AC_INDEX_BITS];
    Entry symbols[256];
    uint32_t code_limit[MAX_CODE_BITS + 1]; /* by length: one past the largest code */
    int symbol_offset[MAX_CODE_BITS + 1];   /* by length: a code plus this is its place in `symbols` */
} Huffman;

/* Zigzag order to a transposed block, which saves the inverse DCT a transposition. 0 stands for "past the end". */
static const uint8_t BLOCK_POSITION[3 * 64] = {
    0,  8,  1,  2,  9,  16, 24, 17, 10, 3,  4,  11, 18, 25, 32, 40, 33, 26, 19, 12, 5,  6,
    13, 20, 27, 34, 41, 48, 56, 49, 42, 35, 28, 21, 14, 7,  15, 22, 29, 36, 43, 50, 57, 58,
    51, 44, 37, 30, 23, 31, 38, 45, 52, 59, 60, 53, 46, 39, 47, 54, 61, 62, 55, 63,
};

/* The last symbol's value. One that starts with a 0 bit is negative, and stored as its ones' complement. */
static inline int value_of(const Entry *entry, uint64_t bits) {
    int mask = entry->value_mask, value = bits >> (-(unsigned)entry->bits & 63) & mask;
    return 2 * value > mask ? value : value - mask;
}

static void pair_symbols(Huffman *table) {
    Entry singles[1 << AC_INDEX_BITS];
    memcpy(singles, table->entries, sizeof singles);
    for (uint64_t index = 0; index < 1 << AC_INDEX_BITS; index++) {
        const Entry *first = &singles[index];
        if (!first->bits || first->bits >= AC_INDEX_BITS || first->advance == END_OF_BLOCK) continue;
        const Entry *next = &singles[(index << first->bits) % (1 << AC_INDEX_BITS)];
        int next_code_bits = next->bits - __builtin_ctz(next->value_mask + 1);
        if (!next->bits || first->bits + next_code_bits > AC_INDEX_BITS) continue;
        table->entries[index] = (Entry){first->bits + next->bits, first->advance + next->advance, first->bits,
                                        first->advance, value_of(first, index << (64 - AC_INDEX_BITS)),
                                        next->value_mask};
    }
}

/* `definition` is as in the file: 16 counts of codes by length, then the symbols. False if it is not a valid code. */
static bool build_huffman(Huffman *table, const uint8_t *definition, bool is_ac) {
    int index_bits = is_ac ? AC_INDEX_BITS : DC_INDEX_BITS, count = 0;
    uint32_t code = 0;
    memset(table->entries, 0, sizeof(Entry) << index_bits);
    for (int length = 1; length <= MAX_CODE_BITS; length++, code <<= 1) {
        table->symbol_offset[length] = count - (int)code;
        for (int left = definition[length - 1]; left; left--, code++, count++) {
            if (count == 256 || code + 1 >= 1u << length) return false;
            int zeros = definition[MAX_CODE_BITS + count] >> 4, value_bits = definition[MAX_CODE_BITS + count] & 15;
            if (!is_ac && zeros) return false;
            int bits = length + value_bits, advance = value_bits || zeros == 15 ? zeros + 1 : END_OF_BLOCK;
            Entry symbol = table->symbols[count] = (Entry){bits, advance, bits, advance, 0, (1 << value_bits) - 1};
            int spare_bits = index_bits - length;
            for (int rest = 0; spare_bits >= 0 && rest < 1 << spare_bits; rest++)
                table->entries[code << spare_bits | rest] = symbol;
        }
        table->code_limit[length] = code;
    }
    if (is_ac) pair_symbols(table);
    return true;
}

/* At least 57 bits from bit `position` on, in the high end. */
static inline uint64_t peek(const uint8_t *data, size_t position) {
    uint64_t word;
    memcpy(&word, data + position / 8, sizeof word);
    return __builtin_bswap64(word) << position % 8;
}

static inline const Entry *look_up(const Huffman *table, uint64_t bits, int index_bits) {
    static const Entry DAMAGE = {MAX_CODE_BITS, END_OF_BLOCK, MAX_CODE_BITS, END_OF_BLOCK, 0, 0};
    const Entry *entry = &table->entries[bits >> (64 - index_bits)];
    if (__builtin_expect(entry->bits, 1)) return entry;
    for (int length = index_bits + 1; length <= MAX_CODE_BITS; length++) {
        uint32_t code = bits >> (64 - length);
        if (code < table->code_limit[length]) return &table->symbols[(int)code + table->symbol_offset[length]];
    }
    return &DAMAGE;
}

/* Reads one block into `block`, which holds zeros, or passes over it if that is NULL. Returns the next position. */
static inline size_t read_block(const uint8_t *data, size_t position, const Huffman *dc_table,
                                const Huffman *ac_table, int16_t *dc, int32_t *restrict block) {
    uint64_t bits = peek(data, position);
    const Entry *entry = look_up(dc_table, bits, DC_INDEX_BITS);
    *dc += value_of(entry, bits);
    size_t coefficient = 0, first;
    do {
        /* Shifting the bits in hand is quicker than waiting for the next peek, and leaves enough for any code. */
        position += entry->bits;
        entry = look_up(ac_table, bits << entry->bits, AC_INDEX_BITS);
        bits = peek(data, position);
        first = coefficient + entry->first_advance;
        coefficient += entry->advance;
        if (block) {
            block[BLOCK_POSITION[first]] = entry->first_value;
            block[BLOCK_POSITION[coefficient]] = value_of(entry, bits);
        }
    } while (coefficient < LAST_COEFFICIENT);
    if (block) block[0] = *dc;
    /* A full block has no end-of-block code, so a symbol paired with its last one belongs to the next block. */
    return position + entry->bits - (first >= LAST_COEFFICIENT) * (entry->bits - entry->first_bits);
}
