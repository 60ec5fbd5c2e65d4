/* A semaphore's page, as docs/frames.md lays it out. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

struct page {
    _Atomic uint64_t value;
    _Atomic uint32_t failed;
    _Alignas(8) char unused[8];
    _Atomic uint64_t seats;
    _Alignas(128) _Atomic uint64_t promised;
    _Atomic uint32_t epoch;
    _Alignas(128) _Atomic uint32_t length;
    char reason[3836];
};

struct semaphore {
    struct page *page;
    int locks;     // an open file of our own, as locks belong to that
    uint64_t seat; // our bit, or 0
};

// Returns 0 after an error.
static int semaphore_open(struct semaphore *s, int fd) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    *s = (struct semaphore){mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), open(path, O_RDWR | O_CLOEXEC), 0};
    return s->page != MAP_FAILED && s->locks >= 0;
}

static void semaphore_close(struct semaphore *s) {
    s->page->seats &= ~s->seat;
    close(s->locks);
    munmap(s->page, 4096);
}

static int lock_seat(struct semaphore *s, int n, short type) {
    return !fcntl(s->locks, F_OFD_SETLK, &(struct flock){.l_type = type, .l_start = n, .l_len = 1});
}

static void semaphore_take_seat(struct semaphore *s) {
    for (int n = 0; n < 64 && !s->seat; n++) {
        if (!lock_seat(s, n, F_WRLCK)) continue;
        if (atomic_fetch_or(&s->page->seats, 1ull << n) >> n & 1) lock_seat(s, n, F_UNLCK); // a dead program's
        else s->seat = 1ull << n;
    }
}

static int semaphore_abandoned(struct semaphore *s) {
    int dead = 0;
    for (int n = 0; n < 64 && !dead; n++) {
        if (!((s->page->seats & ~s->seat) >> n & 1) || !lock_seat(s, n, F_RDLCK)) continue;
        dead = s->page->seats >> n & 1;
        lock_seat(s, n, F_UNLCK);
    }
    return dead;
}

static void wake(struct page *p) {
    p->epoch++;
    syscall(SYS_futex, &p->epoch, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

// Raises &p->value to signal, or &p->promised to promise.
static void semaphore_raise(struct page *p, _Atomic uint64_t *word, uint64_t value) {
    for (uint64_t now = *word; now < value && !p->failed && !atomic_compare_exchange_weak(word, &now, value);) {}
    wake(p);
}

static void semaphore_fail(struct page *p, const char *reason) {
    if (p->failed) return;
    size_t length = strnlen(reason, sizeof p->reason);
    memcpy(p->reason, reason, length);
    p->length = length;
    p->failed = 1;
    wake(p);
}

// Returns 1 once the value is reached, and 0 if the semaphore has failed.
static int semaphore_wait(struct semaphore *s, uint64_t value) {
    for (struct page *p = s->page;;) {
        uint32_t epoch = p->epoch, failed = p->failed;
        if (p->value >= value) return 1;
        if (failed) return 0;
        long slept = syscall(SYS_futex, &p->epoch, FUTEX_WAIT, epoch, &(struct timespec){0, 20000000}, NULL, 0);
        if (slept < 0 && semaphore_abandoned(s)) semaphore_fail(p, "a program that signals it has ended without closing it");
    }
}
