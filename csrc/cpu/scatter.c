#include "cpu/scatter.h"

#include "cpu/backend.h"

typedef void plane_copy(char *to, const char *from, copy_axis inner, copy_axis outer);

INLINE void copy_element(char *to, const char *from, size_t size, bool swap) {
    uint64_t value = 0;
    memcpy(&value, from, size);
    if (swap) value = __builtin_bswap64(value) >> (64 - 8 * size);
    memcpy(to, &value, size);
}

INLINE void copy_elements(char *to, const char *from, copy_axis inner, copy_axis outer, size_t size,
                          bool swap) {
    for (size_t o = 0; o < outer.extent; o++) {
        char *t = to + (ptrdiff_t)o * outer.to_stride;
        const char *f = from + (ptrdiff_t)o * outer.from_stride;
        _Pragma("GCC unroll 4") for (size_t i = 0; i < inner.extent; i++) {
            copy_element(t + (ptrdiff_t)i * inner.to_stride, f + (ptrdiff_t)i * inner.from_stride,
                         size, swap);
        }
    }
}

/* SSE2 and NEON both interleave 16-byte vectors, so this needs no dispatch. */
typedef uint8_t bytes16 __attribute__((vector_size(16)));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (bytes16){__VA_ARGS__})
#endif
#define PICK(i, size, half)                                                                        \
    ((i) / (size) % 2 * 16 + (half) * 8 + (i) / (2 * (size)) * (size) + (i) % (size))
#define PICK4(i, ...)                                                                              \
    PICK(i, __VA_ARGS__), PICK(i + 1, __VA_ARGS__), PICK(i + 2, __VA_ARGS__),                      \
        PICK(i + 3, __VA_ARGS__)
#define ZIP(a, b, ...)                                                                             \
    SHUFFLE(a, b, PICK4(0, __VA_ARGS__), PICK4(4, __VA_ARGS__), PICK4(8, __VA_ARGS__),             \
            PICK4(12, __VA_ARGS__))
#define INTERLEAVE(a, b, size, half)                                                               \
    (size == 1   ? ZIP(a, b, 1, half)                                                              \
     : size == 2 ? ZIP(a, b, 2, half)                                                              \
     : size == 4 ? ZIP(a, b, 4, half)                                                              \
                 : ZIP(a, b, 8, half))

/* Transposes a square of 16 bytes a side by perfect shuffles. */
INLINE void transpose_square(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t from_stride,
                             int size) {
    int side = 16 / size;
    bytes16 rows[16], mixed[16];
    _Pragma("GCC unroll 16") for (int r = 0; r < side; r++)
        memcpy(&rows[r], from + r * from_stride, 16);
    _Pragma("GCC unroll 4") for (int pass = 0; pass < __builtin_ctz(side); pass++) {
        _Pragma("GCC unroll 8") for (int r = 0; r < side / 2; r++) {
            mixed[2 * r] = INTERLEAVE(rows[r], rows[r + side / 2], size, 0);
            mixed[2 * r + 1] = INTERLEAVE(rows[r], rows[r + side / 2], size, 1);
        }
        _Pragma("GCC unroll 16") for (int r = 0; r < side; r++) rows[r] = mixed[r];
    }
    _Pragma("GCC unroll 16") for (int r = 0; r < side; r++)
        memcpy(to + r * to_stride, &rows[r], 16);
}

/* `inner` is contiguous in the destination, and `outer` in scratch. Both are a square or longer;
 * a last square that would stick out overlaps its neighbour instead. */
INLINE void transpose(char *to, const char *from, copy_axis inner, copy_axis outer, size_t size) {
    size_t side = 16 / size, ahead = side < 8 ? 8 : side;
    for (size_t o = 0; o < outer.extent; o += side) {
        if (o + side > outer.extent) o = outer.extent - side;
        char *t = to + (ptrdiff_t)o * outer.to_stride;
        for (size_t i = 0; i < inner.extent; i += side) {
            if (i + side > inner.extent) i = inner.extent - side;
            /* The pieces are too short for the hardware's prefetcher. */
            if (i * size % CACHE_LINE == 0 && o + ahead + side <= outer.extent) {
                for (size_t r = ahead; r < ahead + side; r++) {
                    __builtin_prefetch(t + (ptrdiff_t)r * outer.to_stride + i * size, 1);
                }
            }
            transpose_square(t + i * size, outer.to_stride,
                             from + (ptrdiff_t)i * inner.from_stride + o * size, inner.from_stride,
                             (int)size);
        }
    }
}

#define DEFINE_COPIES(size)                                                                        \
    static void copy_##size(char *to, const char *from, copy_axis inner, copy_axis outer) {        \
        copy_elements(to, from, inner, outer, size, false);                                        \
    }                                                                                              \
    static void swap_##size(char *to, const char *from, copy_axis inner, copy_axis outer) {        \
        copy_elements(to, from, inner, outer, size, true);                                         \
    }                                                                                              \
    static void transpose_##size(char *to, const char *from, copy_axis inner, copy_axis outer) {   \
        transpose(to, from, inner, outer, size);                                                   \
    }
DEFINE_COPIES(1)
DEFINE_COPIES(2)
DEFINE_COPIES(4)
DEFINE_COPIES(8)

static const struct {
    plane_copy *copy, *swap, *transpose;
} BY_SIZE[] = {
    [1] = {copy_1, swap_1, transpose_1},
    [2] = {copy_2, swap_2, transpose_2},
    [4] = {copy_4, swap_4, transpose_4},
    [8] = {copy_8, swap_8, transpose_8},
};

/* `inner` is contiguous on both sides, and counts bytes. */
static void copy_rows(char *to, const char *from, copy_axis inner, copy_axis outer) {
    for (size_t o = 0; o < outer.extent; o++) {
        char *t = to + (ptrdiff_t)o * outer.to_stride;
        if (o + 8 < outer.extent) __builtin_prefetch(t + 8 * outer.to_stride, 1);
        memcpy(t, from + (ptrdiff_t)o * outer.from_stride, inner.extent);
    }
}

static void copy_planes(char *to, const char *from, const copy_axis *axes, int count,
                        plane_copy *copy) {
    if (count <= 2) {
        copy(to, from, axes[0], count == 2 ? axes[1] : (copy_axis){1, 0, 0});
        return;
    }
    copy_axis last = axes[count - 1];
    for (ptrdiff_t i = 0; i < (ptrdiff_t)last.extent; i++) {
        copy_planes(to + i * last.to_stride, from + i * last.from_stride, axes, count - 1, copy);
    }
}

static void exchange(copy_axis *axes, int a, int b) {
    copy_axis held = axes[a];
    axes[a] = axes[b];
    axes[b] = held;
}

static plane_copy *choose_copy(copy_axis *axes, int count, size_t size, bool swap_bytes) {
    if (!swap_bytes && axes[0].to_stride == (ptrdiff_t)size && axes[0].extent * size >= 16) {
        if (axes[0].from_stride == (ptrdiff_t)size && axes[0].extent >= 8) {
            axes[0].extent *= size;
            return copy_rows;
        }
        for (int i = 1; i < count; i++) {
            if (axes[i].from_stride == (ptrdiff_t)size && axes[i].extent * size >= 16) {
                exchange(axes, 1, i);
                return BY_SIZE[size].transpose;
            }
        }
    }
    /* A very short inner loop costs more than writing out of order. */
    for (int i = 1; i < count && axes[0].extent < 8; i++) {
        if (axes[i].extent > axes[0].extent) exchange(axes, 0, i);
    }
    return swap_bytes ? BY_SIZE[size].swap : BY_SIZE[size].copy;
}

void initfast_scatter(char *to, const char *from, copy_axis *axes, int count, size_t size,
                      bool swap_bytes) {
    plane_copy *copy = choose_copy(axes, count, size, swap_bytes);
    copy_planes(to, from, axes, count, copy);
}
