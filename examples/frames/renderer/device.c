/* The device, and what it imports. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "renderer.h"

struct gpu gpu;

static bool has_uuid(VkPhysicalDevice physical, const char *wanted) {
    VkPhysicalDeviceIDProperties id = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &id};
    vkGetPhysicalDeviceProperties2(physical, &all);
    char digits[2 * VK_UUID_SIZE + 1];
    for (unsigned i = 0; i < VK_UUID_SIZE; i++) sprintf(digits + 2 * i, "%02x", id.deviceUUID[i]);
    return !strcmp(digits, wanted);
}

static VkPhysicalDevice find_device(const char *uuid) {
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_2};
    VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    VkInstance instance;
    VK(vkCreateInstance(&info, NULL, &instance));
    VkPhysicalDevice all[64];
    uint32_t count = sizeof all / sizeof *all;
    VK(vkEnumeratePhysicalDevices(instance, &count, all));
    for (uint32_t i = 0; i < count; i++)
        if (has_uuid(all[i], uuid)) return all[i];
    die("none of %u devices has the UUID %s", count, uuid);
}

static uint32_t find_graphics_family(void) {
    VkQueueFamilyProperties all[32];
    uint32_t count = sizeof all / sizeof *all;
    vkGetPhysicalDeviceQueueFamilyProperties(gpu.physical, &count, all);
    for (uint32_t i = 0; i < count; i++)
        if (all[i].queueFlags & VK_QUEUE_GRAPHICS_BIT) return i;
    die("the device has no graphics queue");
}

void open_device(const char *uuid, const struct handle *h, bool timeline) {
    gpu.physical = find_device(uuid);
    gpu.family = find_graphics_family();
    const char *extensions[] = {
        h->host_pages ? VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME : VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME,
        VK_KHR_EXTERNAL_SEMAPHORE_FD_EXTENSION_NAME,
    };
    VkDeviceQueueCreateInfo queue = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueFamilyIndex = gpu.family, .queueCount = 1, .pQueuePriorities = &(float){1}};
    VkPhysicalDeviceVulkan12Features features = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, .timelineSemaphore = VK_TRUE};
    VkDeviceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .pNext = &features, .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue,
        .enabledExtensionCount = timeline ? 2 : 1, .ppEnabledExtensionNames = extensions};
    VK(vkCreateDevice(gpu.physical, &info, NULL, &gpu.device));
    vkGetDeviceQueue(gpu.device, gpu.family, 0, &gpu.queue);
}

static VkImage new_image(const struct handle *h, const void *next, VkImageTiling tiling, VkImageUsageFlags usage, VkMemoryRequirements *needs) {
    VkImageCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO, .pNext = next, .imageType = VK_IMAGE_TYPE_2D, .format = h->format,
        .extent = {h->width, h->height, 1}, .mipLevels = 1, .arrayLayers = 1, .samples = VK_SAMPLE_COUNT_1_BIT, .tiling = tiling, .usage = usage};
    VkImage image;
    VK(vkCreateImage(gpu.device, &info, NULL, &image));
    vkGetImageMemoryRequirements(gpu.device, image, needs);
    return image;
}

static uint32_t find_memory_type(uint32_t allowed, VkMemoryPropertyFlags flags) {
    VkPhysicalDeviceMemoryProperties all;
    vkGetPhysicalDeviceMemoryProperties(gpu.physical, &all);
    for (uint32_t i = 0; i < all.memoryTypeCount; i++)
        if (allowed >> i & 1 && (all.memoryTypes[i].propertyFlags & flags) == flags) return i;
    die("none of the memory types %#x has the properties %#x", allowed, flags);
}

static VkDeviceMemory allocate(const void *source, VkDeviceSize size, uint32_t type) {
    VkMemoryAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, .pNext = source, .allocationSize = size, .memoryTypeIndex = type};
    VkDeviceMemory memory;
    VK(vkAllocateMemory(gpu.device, &info, NULL, &memory));
    return memory;
}

static VkDeviceMemory import_pages(const struct handle *h, int fd, uint32_t allowed) {
    VkImportMemoryHostPointerInfoEXT source = {
        .sType = VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT, .handleType = VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT,
        .pHostPointer = mmap(NULL, h->allocation_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)};
    if (source.pHostPointer == MAP_FAILED) die("mapping descriptor %d: %m", fd);
    VkMemoryHostPointerPropertiesEXT pages = {.sType = VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
    VK(DEVICE_FUNCTION(vkGetMemoryHostPointerPropertiesEXT)(gpu.device, source.handleType, source.pHostPointer, &pages));
    return allocate(&source, h->allocation_size, find_memory_type(allowed & pages.memoryTypeBits, VK_MEMORY_PROPERTY_HOST_COHERENT_BIT));
}

/* The memory is dedicated to a buffer of its whole size, so its import needs one too. NVIDIA's driver
 * would accept a plain import, and then compress what is copied into the image. */
static VkBuffer new_dedicated_buffer(const struct handle *h) {
    VkExternalMemoryBufferCreateInfo external = {
        .sType = VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, .handleTypes = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT};
    VkBufferCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .pNext = &external, .size = h->allocation_size,
        .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT};
    VkBuffer buffer;
    VK(vkCreateBuffer(gpu.device, &info, NULL, &buffer));
    return buffer;
}

static VkDeviceMemory import_opaque(const struct handle *h, int fd) {
    VkImportMemoryFdInfoKHR source = {
        .sType = VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR, .handleType = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT, .fd = fd};
    VkMemoryDedicatedAllocateInfo owner = {.sType = VK_STRUCTURE_TYPE_MEMORY_DEDICATED_ALLOCATE_INFO};
    if (h->dedicated) {
        owner.buffer = new_dedicated_buffer(h);
        source.pNext = &owner;
    }
    return allocate(&source, h->allocation_size, h->memory_type);
}

VkImage import_image(const struct handle *h, int fd) {
    VkExternalMemoryImageCreateInfo external = {
        .sType = VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMAGE_CREATE_INFO,
        .handleTypes = h->host_pages ? VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT : VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT};
    VkMemoryRequirements needs;
    VkImage image = new_image(h, &external, VK_IMAGE_TILING_LINEAR, h->usage, &needs);
    VkSubresourceLayout rows;
    vkGetImageSubresourceLayout(gpu.device, image, &(VkImageSubresource){.aspectMask = VK_IMAGE_ASPECT_COLOR_BIT}, &rows);
    if (rows.rowPitch != h->pitch || h->offset + needs.size > h->allocation_size)
        die("here the image has a pitch of %ju and %ju bytes, which is not what its handle says", (uintmax_t)rows.rowPitch, (uintmax_t)needs.size);
    VkDeviceMemory memory = h->host_pages ? import_pages(h, fd, needs.memoryTypeBits) : import_opaque(h, fd);
    VK(vkBindImageMemory(gpu.device, image, memory, h->offset));
    return image;
}

VkImage new_attachment(const struct handle *h) {
    VkMemoryRequirements needs;
    VkImage image = new_image(h, NULL, VK_IMAGE_TILING_OPTIMAL, VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT | VK_IMAGE_USAGE_TRANSFER_SRC_BIT, &needs);
    VkDeviceMemory memory = allocate(NULL, needs.size, find_memory_type(needs.memoryTypeBits, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT));
    VK(vkBindImageMemory(gpu.device, image, memory, 0));
    return image;
}

VkSemaphore import_timeline(int fd) {
    VkSemaphoreTypeCreateInfo type = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    VkSemaphoreCreateInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, .pNext = &type};
    VkImportSemaphoreFdInfoKHR source = {
        .sType = VK_STRUCTURE_TYPE_IMPORT_SEMAPHORE_FD_INFO_KHR, .handleType = VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD_BIT, .fd = fd};
    VK(vkCreateSemaphore(gpu.device, &info, NULL, &source.semaphore));
    VK(DEVICE_FUNCTION(vkImportSemaphoreFdKHR)(gpu.device, &source));
    return source.semaphore;
}
