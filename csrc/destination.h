/* Where values go: a box of a tensor's flat indices, laid over strided memory. */
#ifndef INITFAST_DESTINATION_H
#define INITFAST_DESTINATION_H

#include "plan.h"

/* Axes of one element are dropped, so a tensor of 2^60 elements has no more than this. */
enum { MAX_AXES = 60 };

typedef struct {
    uint64_t extent;
    uint64_t step;  /* between neighbours' flat indices in the whole tensor */
    int64_t stride; /* between neighbours' addresses, in bytes */
} initfast_axis;

typedef struct {
    char *data;     /* the first element's address */
    uint64_t first; /* and its flat index */
    bool byte_swapped;
    int axes;
    initfast_axis axis[MAX_AXES];
} initfast_destination;

#endif
