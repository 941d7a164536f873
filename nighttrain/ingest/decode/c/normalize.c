/* Interleaved RGB bytes to normalised floats, in one pass. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { RUN = 48 }; /* whole pixels, whole vectors and whole cache lines */

/* `out` is aligned to 16 bytes. */
void normalize(const uint8_t *bytes, size_t count, const float scale[3], const float shift[3], float *out) {
    float scales[RUN], shifts[RUN], run[RUN];
    for (int i = 0; i < RUN; i++) {
        scales[i] = scale[i % 3];
        shifts[i] = shift[i % 3];
    }
    for (; count >= RUN; count -= RUN, bytes += RUN, out += RUN) {
        for (int i = 0; i < RUN; i++) run[i] = bytes[i] * scales[i] + shifts[i];
#ifdef __SSE2__
        /* A batch outgrows the cache, and an ordinary store would first read the memory that it overwrites. */
        for (int i = 0; i < RUN; i += 4) _mm_stream_ps(out + i, _mm_loadu_ps(run + i));
#else
        memcpy(out, run, sizeof run);
#endif
    }
    for (size_t i = 0; i < count; i++) out[i] = bytes[i] * scales[i] + shifts[i];
#ifdef __SSE2__
    _mm_sfence();
#endif
}
