/* How long a read takes that the prefetcher cannot foresee. It shows how much cache this machine really gives us. */
#include <stdlib.h>
#include <time.h>

enum { LINE = 64 / sizeof(size_t), READS = 2000000 };

double read_ns(size_t bytes) {
    size_t lines = bytes / 64, *next = malloc(bytes);
    for (size_t i = 0; i < lines; i++) next[i * LINE] = i;
    for (size_t i = lines - 1; i; i--) { /* Sattolo's shuffle: one cycle through every line */
        size_t j = rand() % i, swapped = next[i * LINE];
        next[i * LINE] = next[j * LINE];
        next[j * LINE] = swapped;
    }
    volatile size_t at = 0;
    clock_t began = clock();
    for (int read = 0; read < READS; read++) at = next[at * LINE];
    free(next);
    return (clock() - began) * 1e9 / CLOCKS_PER_SEC / READS;
}
