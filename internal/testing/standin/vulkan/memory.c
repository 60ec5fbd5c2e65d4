// Four memory types. The last is not coherent: its mapping is a second copy of
// the bytes, which only a flush or an invalidation brings in line.
#include "standin.h"

enum { SYSTEM, LOCAL, COHERENT, CACHED, TYPES };
#define HEAP_SIZE (2ull << 30)
#define DMA_BUF VK_EXTERNAL_MEMORY_HANDLE_TYPE_DMA_BUF_BIT_EXT

static struct allocation {
    struct allocation *next;
    VkDeviceMemory memory;
    VkDeviceSize size;
    uint32_t type;
    void *pages; // of a dma-buf, whose descriptor is fd
    int fd;
    char *bytes, *cache;
} *allocations;
static VkDeviceSize local_usage;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct allocation *find(VkDeviceMemory memory, int unlink) {
    pthread_mutex_lock(&lock);
    struct allocation **at = &allocations;
    while ((*at)->memory != memory)
        at = &(*at)->next;
    struct allocation *found = *at;
    if (unlink) {
        *at = found->next;
        local_usage -= found->type == LOCAL ? found->size : 0;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static void GetPhysicalDeviceMemoryProperties(VkPhysicalDevice p, VkPhysicalDeviceMemoryProperties *out) {
    *out = (VkPhysicalDeviceMemoryProperties){
        TYPES,
        {
            [SYSTEM] = {0, 1},
            [LOCAL] = {VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0},
            [COHERENT] = {VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT, 1},
            [CACHED] = {VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, 1},
        },
        2,
        {{HEAP_SIZE, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}, {HEAP_SIZE, 0}},
    };
}

static void GetPhysicalDeviceMemoryProperties2(VkPhysicalDevice p, VkPhysicalDeviceMemoryProperties2 *out) {
    GetPhysicalDeviceMemoryProperties(p, &out->memoryProperties);
    VkPhysicalDeviceMemoryBudgetPropertiesEXT *budget =
        find_struct(out, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT);
    if (budget) {
        pthread_mutex_lock(&lock);
        budget->heapBudget[0] = budget->heapBudget[1] = HEAP_SIZE;
        budget->heapUsage[0] = local_usage;
        pthread_mutex_unlock(&lock);
    }
}

static void GetPhysicalDeviceExternalBufferProperties(VkPhysicalDevice p, const VkPhysicalDeviceExternalBufferInfo *info,
                                                      VkExternalBufferProperties *out) {
    out->externalMemoryProperties = (VkExternalMemoryProperties){
        VK_EXTERNAL_MEMORY_FEATURE_EXPORTABLE_BIT | VK_EXTERNAL_MEMORY_FEATURE_IMPORTABLE_BIT |
            (info->handleType == DMA_BUF ? VK_EXTERNAL_MEMORY_FEATURE_DEDICATED_ONLY_BIT : 0),
        info->handleType, info->handleType};
}

static void GetBufferMemoryRequirements(VkDevice d, VkBuffer buffer, VkMemoryRequirements *out) {
    REAL(GetBufferMemoryRequirements)(d, buffer, out);
    out->memoryTypeBits = (1 << TYPES) - 1;
}

static void GetBufferMemoryRequirements2(VkDevice d, const VkBufferMemoryRequirementsInfo2 *info, VkMemoryRequirements2 *out) {
    REAL(GetBufferMemoryRequirements2)(d, info, out);
    out->memoryRequirements.memoryTypeBits = (1 << TYPES) - 1;
}

static VkResult GetMemoryHostPointerPropertiesEXT(VkDevice d, VkExternalMemoryHandleTypeFlagBits type, const void *pointer,
                                                  VkMemoryHostPointerPropertiesEXT *out) {
    out->memoryTypeBits = 1 << COHERENT | 1 << CACHED;
    return VK_SUCCESS;
}

static VkResult GetMemoryFdPropertiesKHR(VkDevice d, VkExternalMemoryHandleTypeFlagBits type, int fd,
                                         VkMemoryFdPropertiesKHR *out) {
    out->memoryTypeBits = (1 << TYPES) - 1;
    return VK_SUCCESS;
}

static VkResult GetMemoryFdKHR(VkDevice d, const VkMemoryGetFdInfoKHR *info, int *fd) {
    if (info->handleType != DMA_BUF)
        return REAL(GetMemoryFdKHR)(d, info, fd);
    *fd = dup(find(info->memory, 0)->fd);
    return *fd < 0 ? VK_ERROR_TOO_MANY_OBJECTS : VK_SUCCESS;
}

// lavapipe gets a dma-buf as host pages. An imported descriptor is kept only with success.
static VkResult allocate_dma_buf(VkDevice d, const VkImportMemoryFdInfoKHR *from, const VkAllocationCallbacks *a,
                                 struct allocation *m) {
    m->fd = from ? from->fd : new_dma_buf(m->size);
    if (!(m->pages = map_dma_buf(m->fd, m->size))) {
        if (!from)
            close(m->fd);
        return from ? VK_ERROR_INVALID_EXTERNAL_HANDLE : VK_ERROR_OUT_OF_DEVICE_MEMORY;
    }
    VkImportMemoryHostPointerInfoEXT pages = {VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT, NULL,
                                              VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT, m->pages};
    return REAL(AllocateMemory)(d, &(VkMemoryAllocateInfo){VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &pages, m->size}, a, &m->memory);
}

static VkResult allocate(VkDevice d, VkMemoryAllocateInfo info, const VkAllocationCallbacks *a, struct allocation *m) {
    const VkImportMemoryFdInfoKHR *from = find_struct(&info, VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR);
    const VkExportMemoryAllocateInfo *to = find_struct(&info, VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO);
    if ((from && from->handleType == DMA_BUF) || (to && to->handleTypes == DMA_BUF))
        return allocate_dma_buf(d, from, a, m);
    const VkImportMemoryHostPointerInfoEXT *pages = find_struct(&info, VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT);
    VkResult refusal = pages ? check_host_pointer(pages->pHostPointer) : VK_SUCCESS;
    if (refusal != VK_SUCCESS)
        return refusal;
    info.memoryTypeIndex = 0;
    return REAL(AllocateMemory)(d, &info, a, &m->memory);
}

// Like NVIDIA's driver, it holds a failure against later requests until something is freed.
static _Atomic VkDeviceSize failed_size;

static VkResult AllocateMemory(VkDevice d, const VkMemoryAllocateInfo *asked, const VkAllocationCallbacks *a,
                               VkDeviceMemory *out) {
    if (failed_size && asked->allocationSize >= failed_size)
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    struct allocation made = {.size = asked->allocationSize, .type = asked->memoryTypeIndex};
    VkResult result = allocate(d, *asked, a, &made);
    if (result != VK_SUCCESS) {
        failed_size = asked->allocationSize;
        return result;
    }
    struct allocation *new = malloc(sizeof *new);
    pthread_mutex_lock(&lock);
    *out = made.memory;
    *new = made;
    new->next = allocations;
    allocations = new;
    local_usage += new->type == LOCAL ? new->size : 0;
    pthread_mutex_unlock(&lock);
    return result;
}

static void FreeMemory(VkDevice d, VkDeviceMemory memory, const VkAllocationCallbacks *a) {
    if (!memory)
        return;
    failed_size = 0;
    struct allocation *m = find(memory, 1);
    REAL(FreeMemory)(d, memory, a);
    if (m->pages) {
        munmap(m->pages, m->size);
        close(m->fd);
    }
    free(m->cache);
    free(m);
}

static VkResult MapMemory(VkDevice d, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size, VkMemoryMapFlags flags,
                          void **out) {
    struct allocation *m = find(memory, 0);
    VkResult result = REAL(MapMemory)(d, memory, 0, VK_WHOLE_SIZE, flags, (void **)&m->bytes);
    if (m->type == CACHED)
        m->cache = memset(malloc(m->size), 0xa5, m->size);
    *out = (m->cache ? m->cache : m->bytes) + offset;
    return result;
}

static VkResult sync_cache(uint32_t n, const VkMappedMemoryRange *r, int flush) {
    for (; n--; r++) {
        struct allocation *m = find(r->memory, 0);
        if (m->cache)
            memcpy((flush ? m->bytes : m->cache) + r->offset, (flush ? m->cache : m->bytes) + r->offset, r->size);
    }
    return VK_SUCCESS;
}

static VkResult FlushMappedMemoryRanges(VkDevice d, uint32_t n, const VkMappedMemoryRange *r) { return sync_cache(n, r, 1); }

static VkResult InvalidateMappedMemoryRanges(VkDevice d, uint32_t n, const VkMappedMemoryRange *r) { return sync_cache(n, r, 0); }

const struct hook memory_hooks[] = {
    HOOK(GetPhysicalDeviceMemoryProperties), HOOK(GetPhysicalDeviceMemoryProperties2),
    HOOK(GetPhysicalDeviceExternalBufferProperties), HOOK(GetBufferMemoryRequirements), HOOK(GetBufferMemoryRequirements2),
    HOOK(GetMemoryHostPointerPropertiesEXT), HOOK(GetMemoryFdPropertiesKHR), HOOK(GetMemoryFdKHR), HOOK(AllocateMemory),
    HOOK(FreeMemory), HOOK(MapMemory), HOOK(FlushMappedMemoryRanges), HOOK(InvalidateMappedMemoryRanges), {0},
};
