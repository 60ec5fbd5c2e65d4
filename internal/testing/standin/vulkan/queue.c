// Queues and timeline semaphores. Each queue is a thread that runs its batches
// in order, so a wait blocks that queue and no other. A semaphore is a counter
// in a memfd.
//
// STANDIN_LOST=stale or =jump makes the device lost from the start: no batch
// runs, and the semaphores that it would signal stay put or go to the maximum.
// With =silent they stay put, and only a wait tells.
//
// STANDIN_RESET names a file. The submission that finds and removes it is killed
// as by a reset under Mesa: it and all later ones signal without having run, and
// only a wait tells.
#include "standin.h"
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define QUEUES_PER_FAMILY 3
static const VkQueueFamilyProperties families[] = {
    {VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT | VK_QUEUE_TRANSFER_BIT, 1, 64, {1, 1, 1}},
    {VK_QUEUE_TRANSFER_BIT, 2, 64, {1, 1, 1}},
    {VK_QUEUE_COMPUTE_BIT | VK_QUEUE_TRANSFER_BIT, 3, 64, {1, 1, 1}},
};

struct semaphore {
    _Atomic uint64_t *value;
    int fd; // -1 unless it can be exported
};

struct point {
    _Atomic uint64_t *counter;
    uint64_t value;
};

struct batch {
    struct batch *next;
    uint32_t waits, signals, buffers;
    struct point *wait, *signal;
    VkCommandBuffer *buffer;
    VkFence fence;
};

static struct queue {
    VK_LOADER_DATA loader;
    pthread_t thread;
    pthread_cond_t changed;
    struct batch *first;
} queues[COUNT(families) * QUEUES_PER_FAMILY];

static pthread_mutex_t lists = PTHREAD_MUTEX_INITIALIZER, running = PTHREAD_MUTEX_INITIALIZER;
static VkQueue real_queue;
static int stopping;
static const char *lost, *reset_file;
static _Atomic int was_reset;

static void run(const struct batch *b) {
    for (uint32_t i = 0; i < b->waits; i++)
        while (*b->wait[i].counter < b->wait[i].value)
            usleep(50);
    pthread_mutex_lock(&running);
    VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = b->buffers, .pCommandBuffers = b->buffer};
    REAL(QueueSubmit)(real_queue, 1, &info, b->fence);
    REAL(QueueWaitIdle)(real_queue);
    pthread_mutex_unlock(&running);
    for (uint32_t i = 0; i < b->signals; i++)
        *b->signal[i].counter = b->signal[i].value;
}

static void *serve(void *argument) {
    struct queue *q = argument;
    pthread_mutex_lock(&lists);
    while (q->first || !stopping) {
        struct batch *b = q->first;
        if (!b) {
            pthread_cond_wait(&q->changed, &lists);
            continue;
        }
        pthread_mutex_unlock(&lists);
        run(b);
        pthread_mutex_lock(&lists);
        q->first = b->next;
        pthread_cond_broadcast(&q->changed);
        free(b->wait);
        free(b->signal);
        free(b->buffer);
        free(b);
    }
    pthread_mutex_unlock(&lists);
    return NULL;
}

void start_queues(VkDevice device) {
    REAL(GetDeviceQueue)(device, 0, 0, &real_queue);
    stopping = 0;
    lost = getenv("STANDIN_LOST");
    reset_file = getenv("STANDIN_RESET");
    was_reset = has_unwritable_pages = 0;
    for (struct queue *q = queues; q < queues + COUNT(queues); q++) {
        set_loader_magic_value(q);
        pthread_cond_init(&q->changed, NULL);
        pthread_create(&q->thread, NULL, serve, q);
    }
}

void stop_queues(void) {
    for (struct queue *q = queues; q < queues + COUNT(queues); q++) {
        pthread_mutex_lock(&lists);
        stopping = 1;
        pthread_cond_broadcast(&q->changed);
        pthread_mutex_unlock(&lists);
        pthread_join(q->thread, NULL);
    }
}

static void GetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice p, uint32_t *n, VkQueueFamilyProperties *out) {
    if (!out || *n > COUNT(families))
        *n = COUNT(families);
    if (out)
        memcpy(out, families, *n * sizeof *out);
}

static void GetDeviceQueue(VkDevice d, uint32_t family, uint32_t index, VkQueue *out) {
    *out = (VkQueue)&queues[family * QUEUES_PER_FAMILY + index];
}

static VkResult CreateCommandPool(VkDevice d, const VkCommandPoolCreateInfo *asked, const VkAllocationCallbacks *a,
                                  VkCommandPool *out) {
    VkCommandPoolCreateInfo info = *asked;
    info.queueFamilyIndex = 0;
    return REAL(CreateCommandPool)(d, &info, a, out);
}

static _Atomic uint64_t *counter(VkSemaphore s) { return ((struct semaphore *)s)->value; }

static struct point *points(uint32_t n, const VkSemaphore *semaphores, const uint64_t *values) {
    struct point *p = calloc(n + 1, sizeof *p);
    for (uint32_t i = 0; i < n; i++)
        p[i] = (struct point){counter(semaphores[i]), values[i]};
    return p;
}

static VkResult QueueSubmit(VkQueue handle, uint32_t n, const VkSubmitInfo *info, VkFence fence) {
    if (n > 1)
        abort();
    if (has_unwritable_pages)
        return VK_ERROR_DEVICE_LOST;
    if (n && reset_file && !unlink(reset_file))
        was_reset = 1;
    if (lost) {
        for (uint32_t i = 0; n && !strcmp(lost, "jump") && i < info->signalSemaphoreCount; i++)
            *counter(info->pSignalSemaphores[i]) = UINT64_MAX;
        return VK_SUCCESS;
    }
    struct batch *b = calloc(1, sizeof *b);
    if (n) {
        const VkTimelineSemaphoreSubmitInfo *values = find_struct(info, VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO);
        *b = (struct batch){NULL, info->waitSemaphoreCount, info->signalSemaphoreCount, was_reset ? 0 : info->commandBufferCount};
        b->wait = points(b->waits, info->pWaitSemaphores, values->pWaitSemaphoreValues);
        b->signal = points(b->signals, info->pSignalSemaphores, values->pSignalSemaphoreValues);
        b->buffer = calloc(b->buffers + 1, sizeof *b->buffer);
        for (uint32_t i = 0; i < b->buffers; i++)
            b->buffer[i] = info->pCommandBuffers[i];
    }
    b->fence = fence;
    struct queue *q = (struct queue *)handle;
    pthread_mutex_lock(&lists);
    struct batch **end = &q->first;
    while (*end)
        end = &(*end)->next;
    *end = b;
    pthread_cond_broadcast(&q->changed);
    pthread_mutex_unlock(&lists);
    return VK_SUCCESS;
}

static VkResult QueueWaitIdle(VkQueue handle) {
    struct queue *q = (struct queue *)handle;
    pthread_mutex_lock(&lists);
    while (q->first)
        pthread_cond_wait(&q->changed, &lists);
    pthread_mutex_unlock(&lists);
    return VK_SUCCESS;
}

static VkResult DeviceWaitIdle(VkDevice d) {
    for (struct queue *q = queues; q < queues + COUNT(queues); q++)
        QueueWaitIdle((VkQueue)q);
    return VK_SUCCESS;
}

static VkResult GetFenceStatus(VkDevice d, VkFence fence) {
    if (lost)
        return strcmp(lost, "stale") ? VK_NOT_READY : VK_ERROR_DEVICE_LOST;
    if (pthread_mutex_trylock(&running))
        return VK_NOT_READY;
    VkResult result = REAL(GetFenceStatus)(d, fence);
    pthread_mutex_unlock(&running);
    return result;
}

// lavapipe uses its queue for this.
static VkResult GetQueryPoolResults(VkDevice d, VkQueryPool pool, uint32_t first, uint32_t n, size_t size, void *out,
                                    VkDeviceSize stride, VkQueryResultFlags flags) {
    pthread_mutex_lock(&running);
    VkResult result = REAL(GetQueryPoolResults)(d, pool, first, n, size, out, stride, flags);
    pthread_mutex_unlock(&running);
    return result;
}

static void GetPhysicalDeviceExternalSemaphoreProperties(VkPhysicalDevice p, const VkPhysicalDeviceExternalSemaphoreInfo *info,
                                                         VkExternalSemaphoreProperties *out) {
    out->exportFromImportedHandleTypes = out->compatibleHandleTypes = info->handleType;
    out->externalSemaphoreFeatures = VK_EXTERNAL_SEMAPHORE_FEATURE_EXPORTABLE_BIT | VK_EXTERNAL_SEMAPHORE_FEATURE_IMPORTABLE_BIT;
}

static void *map_counter(int fd) {
    return mmap(NULL, sizeof(uint64_t), PROT_READ | PROT_WRITE, fd < 0 ? MAP_SHARED | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
}

static VkResult CreateSemaphore(VkDevice d, const VkSemaphoreCreateInfo *info, const VkAllocationCallbacks *a, VkSemaphore *out) {
    int fd = -1;
    if (find_struct(info, VK_STRUCTURE_TYPE_EXPORT_SEMAPHORE_CREATE_INFO)) {
        fd = memfd_create("semaphore", MFD_CLOEXEC);
        if (ftruncate(fd, sizeof(uint64_t)))
            return VK_ERROR_OUT_OF_HOST_MEMORY;
    }
    struct semaphore *s = malloc(sizeof *s);
    *s = (struct semaphore){map_counter(fd), fd};
    *out = (VkSemaphore)s;
    return VK_SUCCESS;
}

static void DestroySemaphore(VkDevice d, VkSemaphore handle, const VkAllocationCallbacks *a) {
    struct semaphore *s = (struct semaphore *)handle;
    munmap((void *)s->value, sizeof(uint64_t));
    if (s->fd >= 0)
        close(s->fd);
    free(s);
}

static VkResult GetSemaphoreFdKHR(VkDevice d, const VkSemaphoreGetFdInfoKHR *info, int *fd) {
    *fd = dup(((struct semaphore *)info->semaphore)->fd);
    return *fd < 0 ? VK_ERROR_TOO_MANY_OBJECTS : VK_SUCCESS;
}

// As the specification says, and unlike lavapipe's imports, a failure leaves the descriptor open.
static VkResult ImportSemaphoreFdKHR(VkDevice d, const VkImportSemaphoreFdInfoKHR *info) {
    struct stat st;
    if (fstat(info->fd, &st) || st.st_size != sizeof(uint64_t))
        return VK_ERROR_INVALID_EXTERNAL_HANDLE;
    struct semaphore *s = (struct semaphore *)info->semaphore;
    munmap((void *)s->value, sizeof(uint64_t));
    s->value = map_counter(info->fd);
    close(info->fd);
    return VK_SUCCESS;
}

static VkResult GetSemaphoreCounterValue(VkDevice d, VkSemaphore s, uint64_t *out) {
    *out = *counter(s);
    return VK_SUCCESS;
}

static VkResult WaitSemaphores(VkDevice d, const VkSemaphoreWaitInfo *info, uint64_t timeout) {
    if (info->semaphoreCount != 1)
        abort();
    if (was_reset || (lost && !strcmp(lost, "silent")))
        return VK_ERROR_DEVICE_LOST;
    for (uint64_t waited = 0; waited < timeout && *counter(*info->pSemaphores) < *info->pValues; waited += 100000)
        usleep(50);
    return *counter(*info->pSemaphores) >= *info->pValues ? VK_SUCCESS : VK_TIMEOUT;
}

static VkResult SignalSemaphore(VkDevice d, const VkSemaphoreSignalInfo *info) {
    *counter(info->semaphore) = info->value;
    return VK_SUCCESS;
}

const struct hook queue_hooks[] = {
    HOOK(GetPhysicalDeviceQueueFamilyProperties), HOOK(GetDeviceQueue), HOOK(CreateCommandPool), HOOK(QueueSubmit),
    HOOK(DeviceWaitIdle), HOOK(GetFenceStatus), HOOK(GetQueryPoolResults), HOOK(GetPhysicalDeviceExternalSemaphoreProperties),
    HOOK(CreateSemaphore), HOOK(DestroySemaphore), HOOK(GetSemaphoreFdKHR), HOOK(ImportSemaphoreFdKHR),
    HOOK(GetSemaphoreCounterValue), HOOK(WaitSemaphores), HOOK(SignalSemaphore), HOOK(QueueWaitIdle), {0},
};
