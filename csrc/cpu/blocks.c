#include "cpu/blocks.h"

#include <stdlib.h>

#include "cpu/pages.h"
#include "cpu/scatter.h"

enum {
    SCRATCH_BYTES = 300 << 10, /* stays in a core's L2 cache */
    LONG_RUN = 1024,           /* values, for which part tiles at the ends matter little */
    SHORTEST_RUN = 256,        /* values; the least to draw at once where there is a choice */
    SHORTEST_PIECE = 512,      /* bytes; the least to write at once where there is a choice */
};

static uint64_t span_length(const blocking *cut, const uint64_t *extent, int from_axis) {
    uint64_t length = 1;
    for (int i = from_axis; i < cut->to->axes; i++)
        length += (extent[i] - 1) * cut->to->axis[i].step;
    return length;
}

/* Lays a block out in scratch, and returns whether it fits. */
static bool lay_out_scratch(blocking *cut) {
    const initfast_axis *axis = cut->to->axis;
    int i = cut->to->axes - 1;
    for (; i >= 0 && axis[i].step < span_length(cut, cut->take, i + 1) + TILE; i--) {
        cut->scratch_stride[i] = axis[i].step * cut->size;
    }
    cut->span_axis = i + 1;
    /* An odd number of lines, so that a column of scratch spreads over the cache's sets. */
    size_t bytes = span_length(cut, cut->take, i + 1) * cut->size;
    if (bytes > CACHE_LINE) bytes = ((bytes + CACHE_LINE - 1) / CACHE_LINE | 1) * CACHE_LINE;
    for (; i >= 0; i--) {
        cut->scratch_stride[i] = bytes;
        bytes *= cut->take[i];
    }
    cut->scratch_bytes = bytes;
    return bytes <= SCRATCH_BYTES;
}

/* Enlarges the block along the axes in `order` until those it has reached hold `goal` values. */
static void grow(blocking *cut, const int *order, uint64_t goal) {
    uint64_t inner = 1;
    for (int k = 0; k < cut->to->axes; k++) {
        uint64_t *take = &cut->take[order[k]], extent = cut->to->axis[order[k]].extent;
        while (*take < extent) {
            uint64_t before = *take;
            if (inner * before >= goal) return;
            *take = minimum(2 * before, extent);
            if (!lay_out_scratch(cut)) {
                *take = before;
                return;
            }
        }
        inner *= extent;
    }
}

static void cut_for_scratch(blocking *cut, uint64_t values) {
    const initfast_destination *to = cut->to;
    int by_step[INITFAST_MAX_AXES];
    for (int i = 0; i < to->axes; i++) {
        by_step[i] = to->axes - 1 - i;
        cut->take[i] = 1;
        int k = i;
        for (; k && llabs(to->axis[cut->by_stride[k - 1]].stride) > llabs(to->axis[i].stride);
             k--) {
            cut->by_stride[k] = cut->by_stride[k - 1];
        }
        cut->by_stride[k] = i;
    }
    /* A block should be long both in index order and in memory order. */
    grow(cut, by_step, SHORTEST_RUN);
    grow(cut, cut->by_stride, SHORTEST_PIECE / cut->size);
    grow(cut, by_step, minimum(values, 16 * LONG_RUN));
    lay_out_scratch(cut);
}

static bool in_index_order(const initfast_destination *to, size_t size) {
    initfast_axis last = to->axis[to->axes - 1];
    if (to->byte_swapped || last.step != 1 || last.stride != (int64_t)size) return false;
    return to->axes == 1 || last.extent >= LONG_RUN ||
           to->axis[to->axes - 2].step >= last.extent + TILE;
}

void initfast_cut(blocking *cut, const initfast_destination *to, size_t size, uint64_t values) {
    cut->to = to;
    cut->size = size;
    if (in_index_order(to, size)) {
        cut->span_axis = to->axes - 1;
        cut->scratch_bytes = 0;
        for (int i = to->axes - 1; i >= 0; i--) {
            cut->take[i] = minimum(to->axis[i].extent, values);
            /* A short run costs a whole tile. */
            uint64_t cost = i == cut->span_axis && cut->take[i] < TILE ? TILE : cut->take[i];
            values = (values + cost - 1) / cost;
        }
    } else {
        cut_for_scratch(cut, values);
    }
    cut->count = 1;
    for (int i = 0; i < to->axes; i++) {
        cut->count *= (to->axis[i].extent + cut->take[i] - 1) / cut->take[i];
    }
}

typedef struct {
    const blocking *cut;
    writer *w;
    void (*write)(writer *, uint64_t, size_t, char *);
    uint64_t extent[INITFAST_MAX_AXES];
    size_t span;
} block;

static void write_spans(const block *b, int axis, uint64_t index, char *to) {
    const blocking *cut = b->cut;
    if (axis == cut->span_axis) {
        b->write(b->w, index, b->span, to);
        return;
    }
    initfast_axis along = cut->to->axis[axis];
    int64_t stride = cut->scratch_bytes ? (int64_t)cut->scratch_stride[axis] : along.stride;
    for (uint64_t i = 0; i < b->extent[axis]; i++) {
        write_spans(b, axis + 1, index + i * along.step, to + (int64_t)i * stride);
    }
}

void initfast_fill_block(const blocking *cut, uint64_t number, writer *w, char *scratch,
                         bool may_stream) {
    const initfast_destination *to = cut->to;
    block b;
    b.cut = cut;
    b.w = w;
    b.write = initfast_write;
    uint64_t index = to->first;
    char *data = to->data;
    int64_t middle = 0;
    for (int i = to->axes - 1; i >= 0; i--) {
        uint64_t across = (to->axis[i].extent + cut->take[i] - 1) / cut->take[i];
        uint64_t start = number % across * cut->take[i];
        number /= across;
        b.extent[i] = minimum(cut->take[i], to->axis[i].extent - start);
        index += start * to->axis[i].step;
        data += (int64_t)start * to->axis[i].stride;
        middle += (int64_t)(b.extent[i] / 2) * to->axis[i].stride;
    }
    b.span = span_length(cut, b.extent, cut->span_axis);

    if (!cut->scratch_bytes) {
        /* The kernel clears a fresh page through the cache, where ordinary stores then find it. */
        if (may_stream && initfast_is_resident(data + middle)) {
            b.write = initfast_stream;
        }
        write_spans(&b, 0, index, data);
        initfast_finish_stream(w);
        return;
    }
    write_spans(&b, 0, index, scratch);
    copy_axis axes[INITFAST_MAX_AXES];
    for (int k = 0; k < to->axes; k++) {
        int i = cut->by_stride[k];
        axes[k] = (copy_axis){b.extent[i], to->axis[i].stride, cut->scratch_stride[i]};
    }
    initfast_scatter(data, scratch, axes, to->axes, cut->size, to->byte_swapped);
}
