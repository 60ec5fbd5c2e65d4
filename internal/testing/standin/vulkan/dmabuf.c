// A "dma-buf" is a memfd with the name that the stand-in for HIP gives those of
// its first device, so that each of the two takes what the other exports.
#include "standin.h"
#include <stdio.h>
#include <sys/stat.h>

#define NAME "standin-hip-0"

int new_dma_buf(size_t size) {
    int fd = memfd_create(NAME, MFD_CLOEXEC);
    if (fd >= 0 && ftruncate(fd, size)) {
        close(fd);
        return -1;
    }
    return fd;
}

// map_dma_buf returns NULL for any other descriptor, and for one that is too short.
void *map_dma_buf(int fd, size_t size) {
    char path[32], link[64] = "";
    struct stat st;
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (readlink(path, link, sizeof link - 1) < 0 || strcmp(link, "/memfd:" NAME " (deleted)") || fstat(fd, &st) ||
        (size_t)st.st_size < size)
        return NULL;
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return pages == MAP_FAILED ? NULL : pages;
}
