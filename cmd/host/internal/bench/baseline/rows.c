/* What each row times, on any API. */
#include "baseline.h"

#include <string.h>

static void open_kernels(const struct job *job) { job->api->open_kernels(job); }

static void need_steps(const struct job *job, size_t steps) {
    if (job->steps != steps)
        fail("the plan has %zu steps, not %zu", job->steps, steps);
}

static void plan_launches(const struct job *job) { need_steps(job, job->samples * job->count); }

static uint64_t sample_enqueue(const struct job *job, size_t index) {
    uint64_t start = now();
    job->api->launch(job->plan + index * job->count, job->count);
    uint64_t elapsed = now() - start;
    job->api->wait();
    return elapsed;
}

static uint64_t sample_launches(const struct job *job, size_t index) {
    uint64_t start = now();
    job->api->launch(job->plan + index * job->count, job->count);
    job->api->wait();
    return now() - start;
}

static uint64_t sample_two_streams(const struct job *job, size_t index) {
    uint64_t start = now();
    job->api->launch_on_two_streams(job->plan + index * job->count, job->count);
    return now() - start;
}

static uint64_t sample_new_stream(const struct job *job, size_t index) {
    uint64_t start = now();
    job->api->launch_on_new_stream(job->plan + index * job->count, job->count);
    return now() - start;
}

static void plan_requests(const struct job *job) { need_steps(job, job->samples * job->count * job->launches); }

static void plan_replay(const struct job *job) {
    if (job->steps == 0 || job->count % job->steps != 0)
        fail("%zu launches are no whole replays of %zu steps", job->count, job->steps);
    job->api->record(job->plan, job->steps);
}

static uint64_t sample_replays(const struct job *job, size_t index) {
    (void)index;
    uint64_t start = now();
    for (size_t done = 0; done < job->count; done += job->steps)
        job->api->replay();
    job->api->wait();
    return now() - start;
}

static void open_pool(const struct job *job) {
    if (!job->api->open_pool)
        skip("%s has no pool of its own to compare with", job->api->name);
    job->api->open_pool(job);
}

static uint64_t sample_pool(const struct job *job, size_t index) {
    (void)index;
    uint64_t start = now();
    job->api->alloc_free(job->bytes, job->count);
    uint64_t elapsed = now() - start;
    job->api->wait();
    return elapsed;
}

static void check_pool(const struct job *job) {
    if (job->api->check_pool)
        job->api->check_pool(job->bytes);
}

static uint64_t *pinned, *pageable;

static uint64_t pattern(size_t word) { return (word + 1) * 0x9e3779b97f4a7c15u; }

static void write_pattern(uint64_t *words, size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof *words; i++)
        words[i] = pattern(i);
}

static void open_upload(const struct job *job) {
    pinned = job->api->open_transfers(job);
    write_pattern(pinned, job->bytes);
}

static void open_download(const struct job *job) {
    open_upload(job);
    job->api->upload();
    job->api->wait();
}

static void open_pageable(const struct job *job) {
    pinned = job->api->open_transfers(job);
    pageable = allocate(job->bytes);
    write_pattern(pageable, job->bytes);
}

static uint64_t time_transfer(const struct job *job, void (*transfer)(void)) {
    uint64_t start = now();
    transfer();
    job->api->wait();
    return now() - start;
}

static uint64_t sample_upload(const struct job *job, size_t index) {
    (void)index;
    return time_transfer(job, job->api->upload);
}

static uint64_t sample_download(const struct job *job, size_t index) {
    (void)index;
    return time_transfer(job, job->api->download);
}

static uint64_t sample_pageable(const struct job *job, size_t index) {
    (void)index;
    uint64_t start = now();
    job->api->upload_pageable(pageable);
    job->api->wait();
    return now() - start;
}

static void clear_device(const struct job *job) {
    job->api->clear_device();
    job->api->wait();
}

static void clear_pinned(const struct job *job) { memset(pinned, 0, job->bytes); }

static void check_pinned(const struct job *job) {
    for (size_t i = 0; i < job->bytes / sizeof *pinned; i++)
        if (pinned[i] != pattern(i))
            fail("wrong result: the word at byte %zu differs from its source", i * sizeof *pinned);
}

static void check_device(const struct job *job) {
    clear_pinned(job);
    job->api->download();
    job->api->wait();
    check_pinned(job);
}

static uint64_t sample_alloc(const struct job *job, size_t index) {
    (void)index;
    uint64_t start = now();
    for (size_t i = 0; i < job->count; i++) {
        job->api->renew_device();
        clear_device(job);
    }
    return now() - start;
}

static void spoil_device(const struct job *job) {
    job->api->upload();
    job->api->wait();
}

static void check_zeroed(const struct job *job) {
    job->api->download();
    job->api->wait();
    for (size_t i = 0; i < job->bytes / sizeof *pinned; i++)
        if (pinned[i] != 0)
            fail("wrong result: the word at byte %zu of new memory is not zero", i * sizeof *pinned);
}

static void open_trips(const struct job *job, bool transfer) {
    if (!job->api->join)
        fail("%s cannot be Vulkan's partner", job->api->name);
    job->api->open_kernels(job);
    struct shared shared = handoff_open(job, transfer);
    job->api->join(&shared);
}

static void open_handoff(const struct job *job) { open_trips(job, false); }

static void open_handoff_transfer(const struct job *job) { open_trips(job, true); }

/* The plan's first count steps are the partner's. The rest, if any, are Vulkan's. */
static void plan_handoff(const struct job *job) {
    need_steps(job, 2 * job->count);
    handoff_record(job->plan + job->count, job->count);
}

static void plan_handoff_transfer(const struct job *job) {
    need_steps(job, job->count);
    handoff_record(NULL, job->count);
}

static uint64_t sample_trips(const struct job *job, size_t index) {
    (void)index;
    uint64_t start = now();
    for (size_t trip = 0; trip < job->count; trip++)
        job->api->relay(&job->plan[trip], handoff_submit(trip));
    job->api->wait();
    return now() - start;
}

static const struct row rows[] = {
    {"enqueue", open_kernels, plan_launches, sample_enqueue, NULL, NULL, NULL},
    {"launch", open_kernels, plan_launches, sample_launches, NULL, NULL, NULL},
    {"replay", open_kernels, plan_replay, sample_replays, NULL, NULL, NULL},
    {"pool", open_pool, NULL, sample_pool, NULL, check_pool, NULL},
    {"upload", open_upload, NULL, sample_upload, clear_device, check_device, NULL},
    {"download", open_download, NULL, sample_download, clear_pinned, check_pinned, NULL},
    {"pageable", open_pageable, NULL, sample_pageable, clear_device, check_device, NULL},
    {"handoff", open_handoff, plan_handoff, sample_trips, NULL, NULL, NULL},
    {"handoff-transfer", open_handoff_transfer, plan_handoff_transfer, sample_trips, NULL, NULL, NULL},
    {"frame", frame_open, frame_plan, frame_sample, NULL, NULL, NULL},
    {"renderer", renderer_open, renderer_plan, renderer_sample, NULL, NULL, NULL},
    {"request", requests_open, plan_requests, requests_sample, NULL, NULL, requests_result},
    {"cross-stream", open_kernels, plan_launches, sample_two_streams, NULL, NULL, NULL},
    {"stream-create", open_kernels, plan_launches, sample_new_stream, NULL, NULL, NULL},
    {"alloc", open_upload, NULL, sample_alloc, spoil_device, check_zeroed, NULL},
    {"matmul", matmul_open, NULL, matmul_sample, libraries_clear, NULL, libraries_result},
    {"fft", fft_open, NULL, fft_sample, libraries_clear, NULL, libraries_result},
};

const struct row *find_row(const char *name) {
    for (size_t i = 0; i < LENGTH(rows); i++)
        if (strcmp(rows[i].name, name) == 0)
            return &rows[i];
    fail("no row is named %s", name);
}
