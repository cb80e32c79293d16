/* Which CPUs the helper threads may use. */
#ifndef INITFAST_AFFINITY_H
#define INITFAST_AFFINITY_H

/* A new thread inherits its creator's CPUs. Call this on it, in case OpenMP has narrowed those. */
void initfast_widen_affinity(void);

#endif
