/* Opens a Vulkan 1.2 device, and makes and submits its objects. */
#include "vulkan_device.h"

#if HAVE_VULKAN
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>

#define DEFINE_FUNCTION(name) PFN_##name name;
INSTANCE_FUNCTIONS(DEFINE_FUNCTION)
DEVICE_FUNCTIONS(DEFINE_FUNCTION)

VkDevice vk_device;
uint32_t vk_family;
VkSemaphore vk_timeline;

static VkPhysicalDevice physical;
static VkCommandPool command_pool;
static bool polling, crowded;

/* Workers share a queue only if the family has too few. */
static struct queue {
    _Alignas(64) pthread_mutex_t lock;
    VkQueue handle;
} queues[MAX_SLOTS];
static uint32_t queue_count;

void vk_check(const char *call, VkResult result) {
    if (result != VK_SUCCESS)
        fail("%s: VkResult %d", call, result);
}

static VkInstance new_instance(void) {
    void *library = load_library("GPUHOST_VULKAN_LIBRARY", "libvulkan.so.1");
    PFN_vkGetInstanceProcAddr find = (PFN_vkGetInstanceProcAddr)dlsym(library, "vkGetInstanceProcAddr");
    if (!find)
        fail("the Vulkan library has no vkGetInstanceProcAddr");
    PFN_vkCreateInstance vkCreateInstance = (PFN_vkCreateInstance)find(NULL, "vkCreateInstance");
    VkApplicationInfo application = {
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
        .pApplicationName = "gpuhostbaseline",
        .apiVersion = VK_API_VERSION_1_2,
    };
    VkInstanceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
        .pApplicationInfo = &application,
    };
    VkInstance instance;
    VK(vkCreateInstance, &info, NULL, &instance);
#define RESOLVE_IN_INSTANCE(name) name = (PFN_##name)find(instance, #name);
    INSTANCE_FUNCTIONS(RESOLVE_IN_INSTANCE)
    return instance;
}

static VkPhysicalDevice find_device(VkInstance instance, const uint8_t *uuid) {
    uint32_t count;
    VK(vkEnumeratePhysicalDevices, instance, &count, NULL);
    VkPhysicalDevice *devices = allocate((count + 1) * sizeof *devices);
    VK(vkEnumeratePhysicalDevices, instance, &count, devices);
    for (uint32_t i = 0; i < count; i++) {
        VkPhysicalDeviceIDProperties id = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
        VkPhysicalDeviceProperties2 info = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &id};
        vkGetPhysicalDeviceProperties2(devices[i], &info);
        if (memcmp(id.deviceUUID, uuid, UUID_BYTES) == 0 && info.properties.apiVersion >= VK_API_VERSION_1_2)
            return devices[i];
    }
    fail("none of the %u Vulkan devices has the plugin's UUID and version 1.2", count);
}

/* Copies go to a family that runs no kernels, where there is one. */
static uint32_t find_family(bool transfer) {
    VkQueueFamilyProperties families[32];
    uint32_t count = LENGTH(families);
    vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    VkQueueFlags kinds = VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT | VK_QUEUE_TRANSFER_BIT;
    for (uint32_t i = 0; transfer && i < count; i++)
        if ((families[i].queueFlags & kinds) == VK_QUEUE_TRANSFER_BIT)
            return i;
    for (uint32_t i = 0; i < count; i++)
        if (families[i].queueFlags & VK_QUEUE_COMPUTE_BIT)
            return i;
    fail("the Vulkan device has no compute queue");
}

static uint32_t count_queues(size_t workers) {
    VkQueueFamilyProperties families[32];
    uint32_t count = LENGTH(families);
    vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    uint32_t wanted = workers > 1 ? (uint32_t)workers : 1, offered = families[vk_family].queueCount;
    return wanted < offered ? wanted : offered;
}

static void create_device(bool exports) {
    float priorities[MAX_SLOTS];
    for (size_t i = 0; i < LENGTH(priorities); i++)
        priorities[i] = 1;
    const char *extensions[] = {VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME, VK_KHR_EXTERNAL_SEMAPHORE_FD_EXTENSION_NAME};
    VkDeviceQueueCreateInfo family = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
        .queueFamilyIndex = vk_family,
        .queueCount = queue_count,
        .pQueuePriorities = priorities,
    };
    VkPhysicalDeviceVulkan12Features features = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
        .timelineSemaphore = VK_TRUE,
    };
    VkDeviceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pNext = &features,
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = &family,
        .enabledExtensionCount = exports ? LENGTH(extensions) : 0,
        .ppEnabledExtensionNames = extensions,
    };
    VkResult result = vkCreateDevice(physical, &info, NULL, &vk_device);
    if (result == VK_ERROR_EXTENSION_NOT_PRESENT)
        skip("the Vulkan driver lacks %s or %s", extensions[0], extensions[1]);
    vk_check("vkCreateDevice", result);
#define RESOLVE_IN_DEVICE(name) name = (PFN_##name)vkGetDeviceProcAddr(vk_device, #name);
    DEVICE_FUNCTIONS(RESOLVE_IN_DEVICE)
}

VkSemaphore vk_new_timeline(bool exports) {
    VkExportSemaphoreCreateInfo export = {
        .sType = VK_STRUCTURE_TYPE_EXPORT_SEMAPHORE_CREATE_INFO,
        .handleTypes = VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD_BIT,
    };
    VkSemaphoreTypeCreateInfo type = {
        .sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
        .pNext = exports ? &export : NULL,
        .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE,
    };
    VkSemaphoreCreateInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, .pNext = &type};
    VkSemaphore timeline;
    VK(vkCreateSemaphore, vk_device, &info, NULL, &timeline);
    return timeline;
}

VkCommandPool vk_new_command_pool(void) {
    VkCommandPoolCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
        .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
        .queueFamilyIndex = vk_family,
    };
    VkCommandPool pool;
    VK(vkCreateCommandPool, vk_device, &info, NULL, &pool);
    return pool;
}

void vk_open(const struct job *job, bool transfer_queue, bool exports) {
    physical = find_device(new_instance(), job->uuid);
    vk_family = find_family(transfer_queue);
    queue_count = count_queues(job->workers);
    create_device(exports);
    for (uint32_t i = 0; i < queue_count; i++) {
        pthread_mutex_init(&queues[i].lock, NULL);
        vkGetDeviceQueue(vk_device, vk_family, i, &queues[i].handle);
    }
    vk_timeline = vk_new_timeline(exports);
    command_pool = vk_new_command_pool();
    polling = job->way == WAY_POLLING;
    crowded = job->workers > 1;
}

static int find_memory_type(uint32_t allowed, VkMemoryPropertyFlags flags) {
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(physical, &memory);
    for (uint32_t i = 0; i < memory.memoryTypeCount; i++)
        if (allowed >> i & 1 && (memory.memoryTypes[i].propertyFlags & flags) == flags)
            return (int)i;
    return -1;
}

static uint32_t choose_memory_type(uint32_t allowed, enum vk_memory kind) {
    VkMemoryPropertyFlags visible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    int type = find_memory_type(allowed, kind == MEMORY_HOST ? visible | VK_MEMORY_PROPERTY_HOST_CACHED_BIT
                                                             : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    if (type < 0 && kind == MEMORY_HOST)
        type = find_memory_type(allowed, visible);
    if (type < 0)
        fail("no Vulkan memory type fits");
    return (uint32_t)type;
}

static void bind_new_memory(struct vk_buffer *b, enum vk_memory kind) {
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(vk_device, b->buffer, &needs);
    VkExportMemoryAllocateInfo export = {
        .sType = VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO,
        .handleTypes = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT,
    };
    VkMemoryAllocateInfo info = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
        .pNext = kind == MEMORY_EXPORTED ? &export : NULL,
        .allocationSize = b->allocation_size = needs.size,
        .memoryTypeIndex = b->memory_type = choose_memory_type(needs.memoryTypeBits, kind),
    };
    VK(vkAllocateMemory, vk_device, &info, NULL, &b->memory);
    VK(vkBindBufferMemory, vk_device, b->buffer, b->memory, 0);
}

struct vk_buffer vk_new_buffer(VkDeviceSize size, enum vk_memory kind) {
    VkExternalMemoryBufferCreateInfo external = {
        .sType = VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO,
        .handleTypes = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT,
    };
    VkBufferCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .pNext = kind == MEMORY_EXPORTED ? &external : NULL,
        .size = size,
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT,
    };
    struct vk_buffer b = {0};
    VK(vkCreateBuffer, vk_device, &info, NULL, &b.buffer);
    bind_new_memory(&b, kind);
    if (kind == MEMORY_HOST)
        VK(vkMapMemory, vk_device, b.memory, 0, VK_WHOLE_SIZE, 0, &b.mapped);
    return b;
}

void vk_new_commands_in(VkCommandPool pool, VkCommandBuffer *commands, uint32_t count) {
    VkCommandBufferAllocateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = pool,
        .commandBufferCount = count,
    };
    VK(vkAllocateCommandBuffers, vk_device, &info, commands);
}

void vk_new_commands(VkCommandBuffer *commands, uint32_t count) { vk_new_commands_in(command_pool, commands, count); }

void vk_begin(VkCommandBuffer commands, VkCommandBufferUsageFlags usage) {
    VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, .flags = usage};
    VK(vkBeginCommandBuffer, commands, &info);
}

void vk_submit_for(size_t worker, VkSemaphore timeline, VkCommandBuffer commands, uint64_t after, uint64_t value) {
    VkPipelineStageFlags stage = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    VkTimelineSemaphoreSubmitInfo values = {
        .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
        .waitSemaphoreValueCount = after != 0,
        .pWaitSemaphoreValues = &after,
        .signalSemaphoreValueCount = 1,
        .pSignalSemaphoreValues = &value,
    };
    VkSubmitInfo info = {
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
        .pNext = &values,
        .waitSemaphoreCount = after != 0,
        .pWaitSemaphores = &timeline,
        .pWaitDstStageMask = &stage,
        .commandBufferCount = 1,
        .pCommandBuffers = &commands,
        .signalSemaphoreCount = 1,
        .pSignalSemaphores = &timeline,
    };
    struct queue *queue = &queues[worker % queue_count];
    pthread_mutex_lock(&queue->lock);
    VK(vkQueueSubmit, queue->handle, 1, &info, VK_NULL_HANDLE);
    pthread_mutex_unlock(&queue->lock);
}

void vk_submit(VkCommandBuffer commands, uint64_t after, uint64_t value) {
    vk_submit_for(0, vk_timeline, commands, after, value);
}

static void poll_timeline(VkSemaphore timeline, uint64_t value) {
    for (;;) {
        uint64_t reached;
        VK(vkGetSemaphoreCounterValue, vk_device, timeline, &reached);
        if (reached >= value)
            return;
        if (crowded)
            sched_yield(); /* There may be more workers than cores. */
    }
}

void vk_wait_on(VkSemaphore timeline, uint64_t value) {
    VkSemaphoreWaitInfo info = {
        .sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
        .semaphoreCount = 1,
        .pSemaphores = &timeline,
        .pValues = &value,
    };
    if (polling)
        poll_timeline(timeline, value);
    else
        VK(vkWaitSemaphores, vk_device, &info, UINT64_MAX);
}

void vk_wait(uint64_t value) {
    static uint64_t reached;
    if (value <= reached)
        return;
    vk_wait_on(vk_timeline, value);
    reached = value;
}
#endif
