/* What the Vulkan files share. They build only where Vulkan's headers are installed. */
#ifndef VULKAN_DEVICE_H
#define VULKAN_DEVICE_H

#include "baseline.h"

#ifndef HAVE_VULKAN
#if __has_include(<vulkan/vulkan.h>)
#define HAVE_VULKAN 1
#else
#define HAVE_VULKAN 0
#endif
#endif

#if HAVE_VULKAN
#define VK_NO_PROTOTYPES
#include <vulkan/vulkan.h>

#define INSTANCE_FUNCTIONS(X) \
    X(vkEnumeratePhysicalDevices) X(vkGetPhysicalDeviceProperties2) \
    X(vkGetPhysicalDeviceQueueFamilyProperties) X(vkGetPhysicalDeviceMemoryProperties) \
    X(vkCreateDevice) X(vkGetDeviceProcAddr)

#define DEVICE_FUNCTIONS(X) \
    X(vkGetDeviceQueue) X(vkQueueSubmit) X(vkCreateSemaphore) X(vkWaitSemaphores) X(vkSignalSemaphore) \
    X(vkCreateBuffer) X(vkGetBufferMemoryRequirements) X(vkAllocateMemory) X(vkBindBufferMemory) \
    X(vkDestroyBuffer) X(vkFreeMemory) X(vkGetSemaphoreCounterValue) \
    X(vkMapMemory) X(vkGetMemoryFdKHR) X(vkGetSemaphoreFdKHR) \
    X(vkCreateDescriptorSetLayout) X(vkCreateDescriptorPool) X(vkAllocateDescriptorSets) \
    X(vkUpdateDescriptorSets) X(vkCreatePipelineLayout) X(vkCreateShaderModule) X(vkCreateComputePipelines) \
    X(vkCreateCommandPool) X(vkAllocateCommandBuffers) X(vkBeginCommandBuffer) X(vkEndCommandBuffer) \
    X(vkCmdBindDescriptorSets) X(vkCmdBindPipeline) X(vkCmdPushConstants) X(vkCmdDispatch) \
    X(vkCmdPipelineBarrier) X(vkCmdCopyBuffer) X(vkCmdFillBuffer)

#define DECLARE_FUNCTION(name) extern PFN_##name name;
INSTANCE_FUNCTIONS(DECLARE_FUNCTION)
DEVICE_FUNCTIONS(DECLARE_FUNCTION)

#define VK(name, ...) vk_check(#name, name(__VA_ARGS__))

struct vk_buffer {
    VkBuffer buffer;
    VkDeviceMemory memory;
    VkDeviceSize allocation_size;
    uint32_t memory_type;
    void *mapped;
};

enum vk_memory { MEMORY_DEVICE, MEMORY_EXPORTED, MEMORY_HOST };

/* vulkan_device.c: a device. The short forms use its first queue, its own command pool and vk_timeline. */
extern VkDevice vk_device;
extern uint32_t vk_family;
extern VkSemaphore vk_timeline;
void vk_check(const char *call, VkResult);
void vk_open(const struct job *, bool transfer_queue, bool exports);
struct vk_buffer vk_new_buffer(VkDeviceSize, enum vk_memory);
VkSemaphore vk_new_timeline(bool exports);
VkCommandPool vk_new_command_pool(void);
void vk_new_commands_in(VkCommandPool, VkCommandBuffer *, uint32_t count);
void vk_new_commands(VkCommandBuffer *, uint32_t count);
void vk_begin(VkCommandBuffer, VkCommandBufferUsageFlags);
/* Runs commands once the timeline is at after, or at once if that is 0, then sets it to value. */
void vk_submit(VkCommandBuffer, uint64_t after, uint64_t value);
void vk_submit_for(size_t worker, VkSemaphore timeline, VkCommandBuffer, uint64_t after, uint64_t value);
void vk_wait(uint64_t value);
void vk_wait_on(VkSemaphore timeline, uint64_t value);

/* vulkan_requests.c */
void *vk_open_worker(const struct job *, size_t slot);
void vk_request(const struct job *, size_t slot, VkBuffer state, const struct step *);

/* vulkan_kernels.c */
void vk_load_kernels(const struct job *, VkBuffer state);
void vk_bind_slot(VkCommandBuffer, size_t slot);
void vk_dispatch(VkCommandBuffer, const struct step *);

#endif
#endif
