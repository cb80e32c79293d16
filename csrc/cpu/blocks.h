/* Cuts a destination into equal blocks that threads can fill in any order. */
#ifndef INITFAST_BLOCKS_H
#define INITFAST_BLOCKS_H

#include "initfast.h"
#include "cpu/writer.h"

typedef struct {
    const initfast_destination *to;
    size_t size;                      /* of an element */
    uint64_t count;                   /* of blocks */
    uint64_t take[INITFAST_MAX_AXES]; /* a block's extents */
    /* The axes from span_axis on are drawn as one range of indices, short gaps included. */
    int span_axis;
    /* Unless memory is in index order, blocks are drawn into scratch and scattered from there. */
    size_t scratch_bytes;
    size_t scratch_stride[INITFAST_MAX_AXES];
    int by_stride[INITFAST_MAX_AXES]; /* axes, nearest neighbours in memory first */
} blocking;

/* `to` has at least one axis. Blocks hold about `values` each, or what scratch allows. */
void initfast_cut(blocking *cut, const initfast_destination *to, size_t size, uint64_t values);

void initfast_fill_block(const blocking *cut, uint64_t number, writer *w, char *scratch,
                         bool may_stream);

#endif
