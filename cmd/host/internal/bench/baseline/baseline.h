/* gpuhostbaseline does the work of one row of `gpuhost bench` in one process,
 * straight on the driver. It runs that row and exits, so it frees nothing, and
 * any error ends it with a reply that names the cause. */
#ifndef BASELINE_H
#define BASELINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum {
    KERNELS = 8,
    SLOT_BYTES = 8,     /* the two words that a kernel works on */
    SLOT_STRIDE = 4096, /* from one slot of the state to the next */
    MAX_SLOTS = 64,
    UUID_BYTES = 16,
};

struct blob {
    void *data; /* followed by a NUL */
    size_t size;
};

/* One launch. */
struct step {
    uint32_t kernel, slot, a, b;
};

/* Where a row can be done in two ways, gpuhost runs a process for each and takes the better. */
enum way {
    WAY_USUAL,    /* pinned memory, and the driver's own wait */
    WAY_ORDINARY, /* CUDA copies a request from and to memory that is not pinned */
    WAY_POLLING,  /* Vulkan waits by reading the semaphore again and again */
};

/* What this process was asked to measure. */
struct job {
    const struct api *api;
    uint8_t uuid[UUID_BYTES];
    size_t count;   /* operations in a sample */
    size_t samples; /* in a round */
    size_t bytes;   /* of a transfer or an allocation */
    size_t slots;   /* of the state */
    size_t workers, launches; /* that make requests, and of each request */
    size_t pause;             /* nanoseconds of idleness before a sample of requests */
    size_t side;              /* of a square matrix, or the length of a transform */
    enum way way;
    struct blob ptx, spirv[KERNELS], input;
    const struct step *plan; /* the round's launches */
    size_t steps;
};

static inline size_t slot_offset(size_t slot) { return slot * SLOT_STRIDE; }

/* The slot of a worker holds a whole message. */
static inline size_t state_bytes(const struct job *job) {
    return slot_offset(job->slots - 1) + (job->bytes > SLOT_BYTES ? job->bytes : SLOT_BYTES);
}

/* The state, of one slot, and the timeline semaphore that Vulkan shares in a handoff. */
struct shared {
    int memory_fd, semaphore_fd; /* for an API that imports */
    size_t allocation_size;
    uint32_t memory_type;
    uint32_t *mapped; /* for one that does not, which uses these two calls on the semaphore */
    void (*wait)(uint64_t value);
    void (*signal)(uint64_t value);
};

/* One driver API with one stream. Work is complete only after wait. */
struct api {
    const char *name;
    void (*wait)(void);

    void (*open_kernels)(const struct job *); /* with the state at zero */
    void (*launch)(const struct step *, size_t count);
    void (*record)(const struct step *, size_t count);
    void (*replay)(void);
    uint32_t (*read_slot)(size_t slot); /* its first word */

    /* These two return when their launches are complete. An API with no streams uses its one queue. */
    void (*launch_on_two_streams)(const struct step *, size_t count); /* in turn, and in order */
    void (*launch_on_new_stream)(const struct step *, size_t count);

    /* Prepares the calling thread to make a slot's requests. It returns the room for a
     * message and, SLOT_STRIDE bytes further on, as much for its reply. */
    void *(*open_worker)(const struct job *, size_t slot);
    /* Writes the message to the slot, runs job->launches steps, reads the slot and waits. */
    void (*request)(const struct job *, size_t slot, const void *message, void *reply, const struct step *);

    /* Makes a device buffer and a pinned one of job->bytes, and returns the second. */
    void *(*open_transfers)(const struct job *);
    void (*upload)(void);
    void (*upload_pageable)(const void *);
    void (*download)(void);
    void (*clear_device)(void);
    void (*renew_device)(void); /* frees the device buffer and allocates another */

    void (*open_pool)(const struct job *); /* NULL if the API has no pool */
    void (*alloc_free)(size_t bytes, size_t count);
    void (*check_pool)(size_t bytes); /* optional */

    bool imports;
    void (*join)(const struct shared *); /* takes the shared state and zeroes it */
    /* Runs step when the semaphore has reached value, and then raises it by 1. */
    void (*relay)(const struct step *, uint64_t value);
};

extern const struct api cpu_api, cuda_api, vulkan_api;

/* One kind of measurement. Only open and sample are required. */
struct row {
    const char *name;
    void (*open)(const struct job *);
    void (*plan)(const struct job *);                     /* the plan has changed */
    uint64_t (*sample)(const struct job *, size_t index); /* nanoseconds */
    void (*clear)(const struct job *);                    /* spoils the destination */
    void (*check)(const struct job *);
    uint32_t (*result)(const struct job *, size_t slot); /* takes the place of the API's read_slot */
};

/* rows.c */
const struct row *find_row(const char *name);

/* requests.c */
void requests_open(const struct job *);
uint64_t requests_sample(const struct job *, size_t index);
uint32_t requests_result(const struct job *, size_t slot);

/* libraries.c, for CUDA alone */
void matmul_open(const struct job *);
uint64_t matmul_sample(const struct job *, size_t index);
void fft_open(const struct job *);
uint64_t fft_sample(const struct job *, size_t index);
void libraries_clear(const struct job *);
uint32_t libraries_result(const struct job *, size_t slot);

/* cuda.c: what open_transfers has made. */
void *cuda_stream(void);
void *cuda_buffer(void);

/* vulkan_handoff.c: the Vulkan half of a handoff. */
struct shared handoff_open(const struct job *, bool transfer);
/* Prepares count trips. Each runs a step, or copies word 0 to word 1 if there are none. */
void handoff_record(const struct step *steps, size_t count);
/* Submits a trip and returns the value that it will raise the semaphore to. */
uint64_t handoff_submit(size_t trip);

/* frame.c: a handoff between two processes. The first three start Vulkan's and are the
 * other one. The rest are Vulkan's alone, for gpuhost to be the other. */
void frame_open(const struct job *);
void frame_plan(const struct job *);
uint64_t frame_sample(const struct job *, size_t index);
void renderer_open(const struct job *);
void renderer_plan(const struct job *);
uint64_t renderer_sample(const struct job *, size_t index);

/* pipe.c */
void pipe_open(void);
bool pipe_request(char verb[static 16], struct blob *payload); /* false at the end of input */
void pipe_reply(const uint64_t *numbers, size_t count);
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void skip(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* system.c */
uint64_t now(void);
void *allocate(size_t bytes);                               /* zeroed */
void *load_library(const char *variable, const char *name); /* the variable overrides the name */

#endif
