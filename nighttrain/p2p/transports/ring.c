/* The shm transport: a pipelined ring in each direction, 64-bit signals, and the loops that time them.
 *
 * Every shared word has one writer. Data is published by a release store and read after an acquire load, and a slot is
 * handed back the same way, so nothing relies on x86's ordering.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#if defined(__x86_64__)
#include <immintrin.h>
#endif

#define LINE 128 /* a cache line on some Arm cores, and the pair of lines that x86 prefetches together */
#define PAGE 4096
#define CHANNELS 32
#define INLINE_BYTES 56
#define BEYOND_CACHE (8 << 20) /* a message this long would only evict the ring on its way to memory */
#define TIMED_COPY 8192        /* the shortest copy that is worth reading the clock for */
#define TRIAL_EVERY 8          /* slots */
#define SPIN_NS 100000         /* then let others have the core */
#define YIELD_NS 5000000       /* then sleep, and check on the peer */

enum { OK, TIMED_OUT, PEER_GONE };
enum { SET, ADD };
enum { EQ, NE, LT, LE, GT, GE };

_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2, "atomics that take a lock do not work between processes");

typedef struct { _Alignas(LINE) _Atomic uint64_t value; } Word;

typedef struct {
    _Alignas(LINE) _Atomic uint64_t filled; /* slots sent before this one × slot size + bytes in this one */
    uint8_t small[INLINE_BYTES];            /* a message that fits arrives in the same cache line as the news of it */
} SlotHeader;

/* All that one side writes and the other reads. Its slots follow. */
typedef struct {
    Word signals[CHANNELS];
    Word consumed; /* how many of the peer's slots this side has emptied */
    Word coordinators;
    Word core; /* where this side last ran, plus 1 */
    SlotHeader headers[];
} Outbox;

typedef struct {
    Outbox *mine, *theirs;
    uint8_t *my_slots, *their_slots;
    uint64_t slot_size, depth, chunk_size, timeout_ns;
    uint64_t sent, known_consumed, received, coordinators;
    uint64_t staging_cost[2]; /* recent ns per MiB: through the cache, and around it */
    int around_cache, fd, side;
} Ring;

/* A message on its way: `in_slot` of its `done` bytes belong to the current slot. */
typedef struct { uint8_t *data; uint64_t size, done, in_slot; } Transfer;

typedef struct { uint64_t polls, since; } Patience;

static uint64_t min(uint64_t a, uint64_t b) { return a < b ? a : b; }
static uint64_t round_up(uint64_t size, uint64_t unit) { return (size + unit - 1) / unit * unit; }
static uint64_t acquire(_Atomic uint64_t *word) { return atomic_load_explicit(word, memory_order_acquire); }
static void release(_Atomic uint64_t *word, uint64_t to) { atomic_store_explicit(word, to, memory_order_release); }

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* ---- Setting up ---- */

static uint64_t header_bytes(uint64_t depth) { return round_up(sizeof(Outbox) + depth * sizeof(SlotHeader), PAGE); }

uint64_t ring_bytes(uint64_t slot_size, uint64_t depth) {
    return 2 * (header_bytes(depth) + round_up(depth * round_up(slot_size, LINE), PAGE));
}

static struct flock presence(int side) {
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = side, .l_len = 1};
}

/* `memory` is ring_bytes() of zeros, mapped from `fd`. Each side locks one byte of that file, and the kernel drops the
 * lock however the process ends: that is how a spin tells a dead peer from a slow one. */
Ring *ring_open(uint8_t *memory, int fd, int side, uint64_t slot_size, uint64_t depth, uint64_t chunk_size,
                uint64_t timeout_ns) {
    struct flock lock = presence(side);
    Ring *ring = fcntl(fd, F_OFD_SETLK, &lock) ? NULL : malloc(sizeof(Ring));
    if (!ring) return NULL;
    uint64_t half = ring_bytes(slot_size, depth) / 2;
    uint8_t *mine = memory + side * half, *theirs = memory + !side * half;
    *ring = (Ring){.mine = (Outbox *)mine, .theirs = (Outbox *)theirs,
                   .my_slots = mine + header_bytes(depth), .their_slots = theirs + header_bytes(depth),
                   .slot_size = slot_size, .depth = depth, .chunk_size = chunk_size, .timeout_ns = timeout_ns,
                   .fd = fd, .side = side};
    return ring;
}

void ring_close(Ring *ring) { free(ring); }

/* ---- Waiting ---- */

static int peer_is_gone(Ring *ring) {
    struct flock lock = presence(!ring->side);
    return !fcntl(ring->fd, F_OFD_GETLK, &lock) && lock.l_type == F_UNLCK;
}

static int shares_core(Ring *ring) {
    uint64_t core = (uint64_t)(sched_getcpu() + 1);
    if (acquire(&ring->mine->core.value) != core) release(&ring->mine->core.value, core);
    return core == acquire(&ring->theirs->core.value);
}

/* The scheduler likes to wake a process on its waker's core, and a measurement can end before it undoes that. */
static void leave_core(void) {
    cpu_set_t allowed, others;
    int core = sched_getcpu();
    if (core < 0 || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    others = allowed;
    CPU_CLR(core, &others);
    if (CPU_COUNT(&others) && !sched_setaffinity(0, sizeof others, &others))
        sched_setaffinity(0, sizeof allowed, &allowed);
}

/* Called after each poll that found nothing. A caller polls once more after a failure, because the peer may have
 * finished its part just before it left. */
static int idle(Ring *ring, Patience *patience) {
    if (++patience->polls % 64) {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("yield");
#endif
        return OK;
    }
    uint64_t now = now_ns();
    if (!patience->since) patience->since = now;
    uint64_t waited = now - patience->since;
    if (waited > ring->timeout_ns) return TIMED_OUT;
    if (waited > YIELD_NS) {
        if (peer_is_gone(ring)) return PEER_GONE;
        nanosleep(&(struct timespec){.tv_nsec = (long)min(waited / 100, 1000000)}, NULL);
    } else if (shares_core(ring) || waited > SPIN_NS) {
        sched_yield();
    }
    return OK;
}

static int holds(uint64_t counter, int compare, uint64_t value) {
    switch (compare) {
    case EQ: return counter == value;
    case NE: return counter != value;
    case LT: return counter < value;
    case LE: return counter <= value;
    case GT: return counter > value;
    default: return counter >= value;
    }
}

static int await(Ring *ring, Word *word, int compare, uint64_t value, uint64_t *seen) {
    Patience patience = {0};
    for (int status = OK; !holds(*seen = acquire(&word->value), compare, value); status = idle(ring, &patience))
        if (status) return status;
    return OK;
}

static int meet(Ring *ring) {
    uint64_t seen;
    release(&ring->mine->coordinators.value, ++ring->coordinators);
    return await(ring, &ring->theirs->coordinators, GE, ring->coordinators, &seen);
}

/* The first coordinator wakes a peer that fell asleep; the second starts both together. */
static int line_up(Ring *ring) {
    shares_core(ring);
    int status = meet(ring);
    if (shares_core(ring) && ring->side) leave_core();
    shares_core(ring);
    return status ? status : meet(ring);
}

/* ---- Copying ---- */

#if defined(__x86_64__)
/* Unlike memcpy, this can write around the cache at any length. A software prefetch would only slow it. */
__attribute__((target("avx2")))
static void copy_avx2(uint8_t *to, const uint8_t *from, uint64_t size, int around_cache) {
    uint64_t at = -(uintptr_t)to % 64;
    memcpy(to, from, at);
    for (; at + 64 <= size; at += 64) {
        __m256i low = _mm256_loadu_si256((const __m256i *)(from + at));
        __m256i high = _mm256_loadu_si256((const __m256i *)(from + at + 32));
        if (around_cache) {
            _mm256_stream_si256((__m256i *)(to + at), low);
            _mm256_stream_si256((__m256i *)(to + at + 32), high);
        } else {
            _mm256_store_si256((__m256i *)(to + at), low);
            _mm256_store_si256((__m256i *)(to + at + 32), high);
        }
    }
    memcpy(to + at, from + at, size - at);
    if (around_cache) _mm_sfence(); /* a release store does not order these stores */
}
#endif

static void copy(uint8_t *to, const uint8_t *from, uint64_t size, int around_cache) {
#if defined(__x86_64__)
    if (size >= 1024 && __builtin_cpu_supports("avx2")) {
        copy_avx2(to, from, size, around_cache);
        return;
    }
#endif
    (void)around_cache;
    memcpy(to, from, size);
}

/* Between cores that share a cache, staging through it is fastest. Between cores that do not (two sockets, or two
 * chiplets), every line must first be won back from the peer, and writing around the cache is faster. Which it is can
 * change whenever a process moves, so each slot's first chunk is timed, and now and then it goes the other way. */
static void copy_and_learn(Ring *ring, uint8_t *to, const uint8_t *from, uint64_t size) {
    int around_cache = ring->around_cache ^ (ring->sent % TRIAL_EVERY == 0);
    uint64_t started = now_ns();
    copy(to, from, size, around_cache);
    uint64_t cost = ((now_ns() - started) << 20) / size, *recent = &ring->staging_cost[around_cache];
    *recent = *recent ? (*recent + min(cost, 2 * *recent)) / 2 : cost; /* an interrupt moves it only a little */
    /* Going around the cache has to win clearly, because it also makes the peer read from memory. */
    ring->around_cache = ring->staging_cost[1] && 2 * ring->staging_cost[1] < ring->staging_cost[0];
}

/* ---- Messages ---- */

static uint8_t *staging(Ring *ring, Outbox *outbox, uint8_t *slots, uint64_t slot, uint64_t message_size) {
    return message_size <= INLINE_BYTES ? outbox->headers[slot].small : slots + slot * round_up(ring->slot_size, LINE);
}

/* Stages one chunk if there is room. Returns whether it did. */
static int push(Ring *ring, Transfer *out) {
    if (out->done == out->size) return 0;
    if (ring->sent - ring->known_consumed == ring->depth) {
        ring->known_consumed = acquire(&ring->theirs->consumed.value);
        if (ring->sent - ring->known_consumed == ring->depth) return 0;
    }
    uint64_t slot = ring->sent % ring->depth;
    uint64_t bytes = min(ring->chunk_size, min(ring->slot_size - out->in_slot, out->size - out->done));
    uint8_t *to = staging(ring, ring->mine, ring->my_slots, slot, out->size) + out->in_slot;
    if (bytes < TIMED_COPY) copy(to, out->data + out->done, bytes, 0);
    else if (out->in_slot) copy(to, out->data + out->done, bytes, ring->around_cache);
    else copy_and_learn(ring, to, out->data + out->done, bytes);
    out->done += bytes;
    out->in_slot += bytes;
    release(&ring->mine->headers[slot].filled, ring->sent * ring->slot_size + out->in_slot);
    if (out->in_slot == ring->slot_size || out->done == out->size) {
        ring->sent++;
        out->in_slot = 0;
    }
    return 1;
}

/* Takes what the current slot has gained, if anything. Returns whether it did. */
static int pull(Ring *ring, Transfer *in) {
    if (in->done == in->size) return 0;
    uint64_t slot = ring->received % ring->depth, taken = ring->received * ring->slot_size + in->in_slot;
    uint64_t filled = acquire(&ring->theirs->headers[slot].filled);
    if (filled <= taken) return 0;
    uint64_t bytes = min(filled - taken, in->size - in->done);
    uint8_t *from = staging(ring, ring->theirs, ring->their_slots, slot, in->size) + in->in_slot;
    copy(in->data + in->done, from, bytes, in->size >= BEYOND_CACHE);
    in->done += bytes;
    in->in_slot += bytes;
    if (in->in_slot == ring->slot_size || in->done == in->size) {
        release(&ring->mine->consumed.value, ++ring->received);
        in->in_slot = 0;
    }
    return 1;
}

/* Sends, receives, or both by turns: a full ring never stops this side from emptying the peer's. */
int ring_transfer(Ring *ring, uint8_t *message, uint64_t message_size, uint8_t *into, uint64_t into_size) {
    Transfer out = {.data = message, .size = message_size}, in = {.data = into, .size = into_size};
    Patience patience = {0};
    int status = OK;
    while (out.done < out.size || in.done < in.size) {
        int pushed = push(ring, &out), pulled = pull(ring, &in);
        if (pushed || pulled) {
            patience = (Patience){0};
            status = OK;
        } else if (status) {
            return status;
        } else {
            status = idle(ring, &patience);
        }
    }
    return OK;
}

/* ---- Signals ---- */

void ring_signal(Ring *ring, int channel, int op, uint64_t value) {
    _Atomic uint64_t *counter = &ring->mine->signals[channel].value;
    if (op == ADD) atomic_fetch_add_explicit(counter, value, memory_order_release);
    else release(counter, value);
}

int ring_wait(Ring *ring, int channel, int compare, uint64_t value, uint64_t *seen) {
    return await(ring, &ring->theirs->signals[channel], compare, value, seen);
}

/* ---- The timed loops: python_loop of each benchmark, step for step ---- */

static int send_all(Ring *ring, uint8_t *message, uint64_t size) { return ring_transfer(ring, message, size, NULL, 0); }
static int receive_all(Ring *ring, uint8_t *into, uint64_t size) { return ring_transfer(ring, NULL, 0, into, size); }

int ring_transfer_loop(Ring *ring, int two_way, uint8_t *outgoing, uint8_t *incoming, uint64_t size, uint64_t count,
                       uint64_t *stamps) {
    int status = line_up(ring);
    *stamps++ = now_ns();
    for (uint64_t row = 0; row < count && !status; row++, outgoing += size, incoming += size) {
        if (two_way) status = ring_transfer(ring, outgoing, size, incoming, size);
        else if (ring->side == 0) status = send_all(ring, outgoing, size) ?: receive_all(ring, incoming, size);
        else status = receive_all(ring, incoming, size) ?: send_all(ring, outgoing, size);
        *stamps++ = now_ns();
    }
    return status ? status : meet(ring);
}

static int wait_on_each(Ring *ring, int channels, int compare, uint64_t value, uint64_t *seen) {
    int status = OK;
    for (int channel = 0; channel < channels && !status; channel++)
        status = ring_wait(ring, channel, compare, value, &seen[channel]);
    return status;
}

int ring_signal_loop(Ring *ring, int exchange, int channels, uint64_t first, uint64_t steps, uint64_t *stamps,
                     uint64_t *seen) {
    int answers = !exchange && ring->side == 1, status = line_up(ring);
    *stamps++ = now_ns();
    for (uint64_t value = first; value < first + steps && !status; value++, seen += channels) {
        if (answers && (status = wait_on_each(ring, channels, EQ, value, seen))) break;
        for (int channel = 0; channel < channels; channel++)
            ring_signal(ring, channel, exchange ? ADD : SET, exchange ? 1 : value);
        if (!answers) status = wait_on_each(ring, channels, exchange ? GE : EQ, value, seen);
        *stamps++ = now_ns();
    }
    return status ? status : meet(ring);
}
