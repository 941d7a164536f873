/* Huffman decoding of a sequential JPEG scan (ITU-T T.81, annex F.2), which is most of the cost of a photo.
 *
 * Each table look-up waits for the one before, so an entry holds two symbols where both codes fit in its index.
 */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
    DC_INDEX_BITS = 7,
    AC_INDEX_BITS = 10,
    MAX_CODE_BITS = 16,
    LAST_COEFFICIENT = 63,
    END_OF_BLOCK = 64,                /* an advance that leaves the block from anywhere */
    MAX_BLOCK_BYTES = 64 * 32 / 8,    /* a code and its value are under 32 bits */
};

typedef struct {
    uint8_t code_end, value_end; /* in bits from where the look-up began; 0 if the code is longer than the index */
    uint8_t value_bits;
    uint8_t advance;             /* in coefficients from where the look-up began */
} Symbol;

typedef struct {
    Symbol first, last; /* the same symbol, if only one fits */
} Entry;

typedef struct {
    Entry entries[1 << AC_INDEX_BITS];
    Symbol symbols[256];
    uint32_t code_limit[MAX_CODE_BITS + 1]; /* by length: one past the largest code */
    int symbol_offset[MAX_CODE_BITS + 1];   /* by length: a code plus this is its place in `symbols` */
} Huffman;

/* Zigzag order to a transposed block, which saves the inverse DCT a transposition. 0 stands for "past the end". */
static const uint8_t BLOCK_POSITION[3 * 64] = {
    0,  8,  1,  2,  9,  16, 24, 17, 10, 3,  4,  11, 18, 25, 32, 40, 33, 26, 19, 12, 5,  6,
    13, 20, 27, 34, 41, 48, 56, 49, 42, 35, 28, 21, 14, 7,  15, 22, 29, 36, 43, 50, 57, 58,
    51, 44, 37, 30, 23, 31, 38, 45, 52, 59, 60, 53, 46, 39, 47, 54, 61, 62, 55, 63,
};

static void pair_symbols(Huffman *table) {
    for (int index = 0; index < 1 << AC_INDEX_BITS; index++) {
        Symbol first = table->entries[index].first;
        if (first.value_end >= AC_INDEX_BITS || first.advance == END_OF_BLOCK) continue;
        Symbol next = table->entries[(index << first.value_end) % (1 << AC_INDEX_BITS)].first;
        if (!next.code_end || first.value_end + next.code_end > AC_INDEX_BITS) continue;
        table->entries[index].last = (Symbol){first.value_end + next.code_end, first.value_end + next.value_end,
                                              next.value_bits, first.advance + next.advance};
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
            int advance = value_bits || zeros == 15 ? zeros + 1 : END_OF_BLOCK;
            Symbol symbol = table->symbols[count] = (Symbol){length, length + value_bits, value_bits, advance};
            int spare_bits = index_bits - length;
            for (int rest = 0; spare_bits >= 0 && rest < 1 << spare_bits; rest++)
                table->entries[code << spare_bits | rest] = (Entry){symbol, symbol};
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

static inline const Entry *look_up(const Huffman *table, uint64_t bits, int index_bits, Entry *spare) {
    const Entry *entry = &table->entries[bits >> (64 - index_bits)];
    if (__builtin_expect(entry->last.value_end, 1)) return entry;
    Symbol symbol = {MAX_CODE_BITS, MAX_CODE_BITS, 0, END_OF_BLOCK}; /* damage ends the block, as in libjpeg */
    for (int length = index_bits + 1; length <= MAX_CODE_BITS; length++) {
        uint32_t code = bits >> (64 - length);
        if (code < table->code_limit[length]) {
            symbol = table->symbols[(int)code + table->symbol_offset[length]];
            break;
        }
    }
    *spare = (Entry){symbol, symbol};
    return spare;
}

/* A value that starts with a 0 bit is negative, and stored as its ones' complement. */
static inline int value_of(const Symbol *symbol, uint64_t bits) {
    uint32_t mask = (1u << symbol->value_bits) - 1;
    uint32_t value = bits >> (64 - symbol->value_end) & mask;
    return value > mask / 2 ? value : value - mask;
}

/* Reads one block into `block`, which holds zeros, or passes over it if that is NULL. Returns the next position. */
static inline size_t read_block(const uint8_t *data, size_t position, const Huffman *dc_table,
                                const Huffman *ac_table, int16_t *dc, int32_t *restrict block) {
    Entry spare;
    uint64_t bits = peek(data, position);
    const Entry *entry = look_up(dc_table, bits, DC_INDEX_BITS, &spare);
    *dc += value_of(&entry->first, bits);
    for (size_t coefficient = 0;;) {
        /* Shifting the bits in hand is quicker than waiting for the next peek, and leaves enough for any code. */
        position += entry->last.value_end;
        entry = look_up(ac_table, bits << entry->last.value_end, AC_INDEX_BITS, &spare);
        bits = peek(data, position);
        size_t first = coefficient + entry->first.advance;
        coefficient += entry->last.advance;
        if (block) {
            block[BLOCK_POSITION[first]] = value_of(&entry->first, bits);
            block[BLOCK_POSITION[coefficient]] = value_of(&entry->last, bits);
        }
        if (coefficient >= LAST_COEFFICIENT) {
            if (block) block[0] = *dc;
            /* A full block has no end-of-block code, so a symbol paired with its last one is not ours. */
            return position + (first >= LAST_COEFFICIENT ? entry->first.value_end : entry->last.value_end);
        }
    }
}
