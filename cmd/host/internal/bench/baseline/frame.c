/* A handoff between two processes. The renderer has Vulkan, and raises one semaphore to odd
 * values. Its partner, which is this program again or gpuhost, raises it to even ones.
 *
 * Where the partner imports, they share Vulkan's memory and timeline. Otherwise they share
 * a memfd and a semaphore's page, as docs/frames.md lays it out. */
#define _GNU_SOURCE
#include "baseline.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    PAGE_BYTES = 4096,
    MEMORY_BYTES = 64 << 10, /* a whole number of pages on any machine */
    SPIN_NANOSECONDS = 50000,
    GPUHOST_SOCKET = 3,
};

static struct page {
    _Atomic uint64_t value;
    _Atomic uint32_t failed;
    _Alignas(128) _Atomic uint64_t promised;
    _Atomic uint32_t epoch;
} *page;

/* The renderer's first message. It comes with these descriptors, of which the last may be missing. */
struct greeting {
    uint64_t allocation_size, memory_type;
};
enum { MEMORY_FD, PAGE_FD, TIMELINE_FD, MAX_FDS };
union rights {
    struct cmsghdr header;
    char room[CMSG_SPACE(MAX_FDS * sizeof(int))];
};

static void *map(int fd, size_t size) {
    void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED)
        fail("mmap: %m");
    return mapped;
}

static int new_sealed_file(size_t size) {
    int fd = memfd_create("frame", MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, (off_t)size) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK))
        fail("cannot make a memfd: %m");
    return fd;
}

static void raise_word(_Atomic uint64_t *word, uint64_t value) {
    *word = value;
    page->epoch++;
    syscall(SYS_futex, &page->epoch, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void signal_page(uint64_t value) { raise_word(&page->value, value); }

/* Waits until a value is reached or, if that is enough, promised. */
static void await(uint64_t value, bool promise_will_do) {
    for (uint64_t start = now();;) {
        uint32_t epoch = page->epoch;
        if (page->value >= value || (promise_will_do && page->promised >= value))
            return;
        if (page->failed)
            fail("the semaphore has failed");
        if (now() - start > SPIN_NANOSECONDS)
            syscall(SYS_futex, &page->epoch, FUTEX_WAIT, epoch, NULL, NULL, 0);
    }
}

static void wait_on_page(uint64_t value) { await(value, false); }

/* The renderer. */

static struct shared vulkan;
static uint32_t *frame; /* the memfd's state, or NULL */
static bool promises;   /* which only gpuhost needs */

static void open_renderer(const struct job *job, int partner) {
    vulkan = handoff_open(job, false);
    struct greeting greeting = {vulkan.allocation_size, vulkan.memory_type};
    int fds[MAX_FDS] = {vulkan.memory_fd, new_sealed_file(PAGE_BYTES), vulkan.semaphore_fd};
    size_t fd_bytes = sizeof fds;
    page = map(fds[PAGE_FD], PAGE_BYTES);
    if (vulkan.mapped) {
        fds[MEMORY_FD] = new_sealed_file(greeting.allocation_size = MEMORY_BYTES);
        frame = map(fds[MEMORY_FD], MEMORY_BYTES);
        fd_bytes -= sizeof(int);
    }
    union rights rights = {{.cmsg_len = CMSG_LEN(fd_bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&rights.header), fds, fd_bytes);
    struct iovec bytes = {&greeting, sizeof greeting};
    struct msghdr message = {.msg_iov = &bytes, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = CMSG_SPACE(fd_bytes)};
    if (sendmsg(partner, &message, 0) < 0)
        fail("sendmsg: %m");
}

void renderer_open(const struct job *job) {
    promises = true;
    open_renderer(job, GPUHOST_SOCKET);
}

/* The plan's first count steps are the partner's, and the rest are Vulkan's. */
void renderer_plan(const struct job *job) {
    if (job->steps != 2 * job->count)
        fail("the plan has %zu steps, not %zu", job->steps, 2 * job->count);
    handoff_record(job->plan + job->count, job->count);
}

/* Vulkan has memory of its own here, so the state is copied in and out. */
static void render_through_page(size_t trip, uint64_t after) {
    wait_on_page(after);
    memcpy(vulkan.mapped, frame, SLOT_BYTES);
    if (after)
        vulkan.signal(after);
    vulkan.wait(handoff_submit(trip));
    memcpy(frame, vulkan.mapped, SLOT_BYTES);
    signal_page(after + 1);
}

uint64_t renderer_sample(const struct job *job, size_t index) {
    (void)index;
    static uint64_t after; /* the partner's last value */
    uint64_t start = now();
    for (size_t trip = 0; trip < job->count; trip++, after += 2) {
        if (frame) {
            render_through_page(trip, after);
            continue;
        }
        handoff_submit(trip);
        if (promises) {
            await(after, true);
            raise_word(&page->promised, after + 1);
        }
    }
    vulkan.wait(after - 1); /* The command buffers are used again. */
    return now() - start;
}

/* Each request is a plan, or one byte for a round of samples. It ends with its partner. */
static _Noreturn void serve_partner(struct job job, int partner) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    open_renderer(&job, partner);
    size_t room = 2 * job.count * sizeof *job.plan;
    job.plan = allocate(room);
    for (ssize_t size; (size = recv(partner, (void *)job.plan, room, 0)) > 0;) {
        if (size > 1) {
            job.steps = (size_t)size / sizeof *job.plan;
            renderer_plan(&job);
            send(partner, "", 1, 0);
        }
        for (size_t i = 0; size == 1 && i < job.samples; i++)
            renderer_sample(&job, i);
    }
    _exit(0);
}

/* The partner in C. */

static int renderer;

void frame_open(const struct job *job) {
    if (!job->api->join)
        fail("%s cannot be Vulkan's partner", job->api->name);
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair))
        fail("socketpair: %m");
    pid_t child = fork(); /* before any driver is loaded */
    if (child < 0)
        fail("fork: %m");
    close(pair[child == 0 ? 0 : 1]);
    if (child == 0)
        serve_partner(*job, pair[1]);
    renderer = pair[0];
    job->api->open_kernels(job);

    struct greeting greeting;
    union rights rights;
    struct iovec bytes = {&greeting, sizeof greeting};
    struct msghdr message = {.msg_iov = &bytes, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
    if (recvmsg(renderer, &message, 0) != sizeof greeting || !CMSG_FIRSTHDR(&message))
        fail("the renderer did not start");
    int fds[MAX_FDS] = {0};
    memcpy(fds, CMSG_DATA(&rights.header), rights.header.cmsg_len - CMSG_LEN(0));
    struct shared shared = {
        .memory_fd = fds[MEMORY_FD],
        .semaphore_fd = fds[TIMELINE_FD],
        .allocation_size = greeting.allocation_size,
        .wait = wait_on_page,
        .signal = signal_page,
    };
    if (!job->api->imports) {
        page = map(fds[PAGE_FD], PAGE_BYTES);
        shared.mapped = map(fds[MEMORY_FD], MEMORY_BYTES);
    }
    job->api->join(&shared);
}

void frame_plan(const struct job *job) {
    char recorded;
    if (send(renderer, job->plan, job->steps * sizeof *job->plan, MSG_NOSIGNAL) < 0 || recv(renderer, &recorded, 1, 0) != 1)
        fail("the renderer has ended");
}

uint64_t frame_sample(const struct job *job, size_t index) {
    static uint64_t value = 1;
    uint64_t start = now();
    if (index == 0 && send(renderer, "", 1, MSG_NOSIGNAL) < 0)
        fail("the renderer has ended");
    for (size_t trip = 0; trip < job->count; trip++, value += 2)
        job->api->relay(&job->plan[trip], value);
    job->api->wait();
    return now() - start;
}
