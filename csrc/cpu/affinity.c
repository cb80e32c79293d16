#define _GNU_SOURCE
#include "cpu/affinity.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "initfast.h"

#ifdef __linux__
/* Under OMP_PROC_BIND, an OpenMP runtime such as torch's binds the main thread to one CPU as it
 * loads. The process may still use all of that runtime's places. */
static bool add_openmp_places(cpu_set_t *cpus) {
    if (!getenv("OMP_PROC_BIND") && !getenv("OMP_PLACES") && !getenv("GOMP_CPU_AFFINITY"))
        return false;
    int (*count_places)(void) = dlsym(RTLD_DEFAULT, "omp_get_num_places");
    int (*count_cpus)(int) = dlsym(RTLD_DEFAULT, "omp_get_place_num_procs");
    void (*list_cpus)(int, int *) = dlsym(RTLD_DEFAULT, "omp_get_place_proc_ids");
    if (!count_places || !count_cpus || !list_cpus) return false;
    for (int place = count_places(); place--;) {
        int count = count_cpus(place), numbers[count + 1];
        list_cpus(place, numbers);
        while (count--) CPU_SET(numbers[count], cpus);
    }
    return true;
}
#endif

void initfast_widen_affinity(void) {
#ifdef __linux__
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) == 0 && add_openmp_places(&cpus)) {
        sched_setaffinity(0, sizeof cpus, &cpus);
    }
#endif
}

int initfast_usable_cpus(void) {
#ifdef __linux__
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) {
        add_openmp_places(&cpus);
        return CPU_COUNT(&cpus);
    }
#endif
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}
