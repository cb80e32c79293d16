/* The size of a GPU's blocks. */
#ifndef INITFAST_GPU_JOB_H
#define INITFAST_GPU_JOB_H

#include "stream/tile.h"

/* Each thread draws one column of one tile at a time. */
enum { GPU_THREADS = INITFAST_GPU_THREADS, GPU_TILES = GPU_THREADS / TILE_COLUMNS };

#endif
