/* Takes the place of vulkan_handoff.c, through the linker's --wrap, with memory and a
 * semaphore that the stand-in libcuda imports. Each trip is late, so a missing wait shows. */
#define _GNU_SOURCE
#include "../baseline/baseline.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SIZE = 4096 };

static uint32_t *state;
static _Atomic uint64_t *semaphore;

static void *new_file(const char *name, int *fd) {
    *fd = memfd_create(name, 0);
    void *pages = ftruncate(*fd, SIZE) ? MAP_FAILED : mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
    if (pages == MAP_FAILED)
        fail("cannot map %s", name);
    return pages;
}

static void wait_for(uint64_t value) {
    while (*semaphore < value)
        usleep(200);
}

struct shared __wrap_handoff_open(const struct job *job, bool transfer) {
    struct shared shared = {.allocation_size = SIZE, .wait = wait_for};
    state = new_file("standin-cuda-0", &shared.memory_fd);
    semaphore = new_file("standin-semaphore", &shared.semaphore_fd);
    return shared;
}

void __wrap_handoff_record(const struct step *steps, size_t count) {}

static void *run_trip(void *value) {
    do
        usleep(200);
    while (*semaphore + 1 < (uintptr_t)value);
    state[1] = state[0];
    *semaphore = (uintptr_t)value;
    return NULL;
}

uint64_t __wrap_handoff_submit(size_t trip) {
    static uintptr_t trips;
    uintptr_t value = 2 * trips++ + 1;
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_trip, (void *)value) || pthread_detach(thread))
        fail("cannot start a thread");
    return value;
}
