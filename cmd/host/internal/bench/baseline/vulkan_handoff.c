/* The Vulkan half of a handoff. Vulkan raises one timeline semaphore to odd values
 * and its partner to even ones, and each waits for the other's last. */
#include "vulkan_device.h"

#if HAVE_VULKAN
enum { SHARED_BYTES = 2 << 20 }; /* one page of a GPU */

static bool exported;
static struct vk_buffer state;
static VkCommandBuffer *trips;
static uint64_t partner_value; /* the last that the partner was asked to signal */

static void signal_from_host(uint64_t value) {
    VkSemaphoreSignalInfo info = {
        .sType = VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO,
        .semaphore = vk_timeline,
        .value = value,
    };
    VK(vkSignalSemaphore, vk_device, &info);
}

static struct shared export_state(void) {
    struct shared shared = {.allocation_size = state.allocation_size, .memory_type = state.memory_type, .wait = vk_wait};
    VkMemoryGetFdInfoKHR memory = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR,
        .memory = state.memory,
        .handleType = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT,
    };
    VkSemaphoreGetFdInfoKHR semaphore = {
        .sType = VK_STRUCTURE_TYPE_SEMAPHORE_GET_FD_INFO_KHR,
        .semaphore = vk_timeline,
        .handleType = VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD_BIT,
    };
    VK(vkGetMemoryFdKHR, vk_device, &memory, &shared.memory_fd);
    VK(vkGetSemaphoreFdKHR, vk_device, &semaphore, &shared.semaphore_fd);
    return shared;
}

struct shared handoff_open(const struct job *job, bool transfer) {
    exported = job->api->imports;
    vk_open(job, transfer, exported);
    state = vk_new_buffer(SHARED_BYTES, exported ? MEMORY_EXPORTED : MEMORY_HOST);
    if (!transfer)
        vk_load_kernels(job, state.buffer);
    trips = allocate(job->count * sizeof *trips);
    vk_new_commands(trips, (uint32_t)job->count);
    if (exported)
        return export_state();
    return (struct shared){.mapped = state.mapped, .wait = vk_wait, .signal = signal_from_host};
}

static void change_owner(VkCommandBuffer commands, uint32_t from, uint32_t to) {
    VkBufferMemoryBarrier barrier = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER,
        .srcAccessMask = from == vk_family ? VK_ACCESS_MEMORY_WRITE_BIT : 0,
        .dstAccessMask = to == vk_family ? VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT : 0,
        .srcQueueFamilyIndex = from,
        .dstQueueFamilyIndex = to,
        .buffer = state.buffer,
        .size = VK_WHOLE_SIZE,
    };
    VkPipelineStageFlags all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    vkCmdPipelineBarrier(commands, all, all, 0, 0, NULL, 1, &barrier, 0, NULL);
}

static void show_to_host(VkCommandBuffer commands) {
    VkMemoryBarrier barrier = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
        .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
        .dstAccessMask = VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT,
    };
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0,
                         NULL, 0, NULL);
}

static void record_trip(VkCommandBuffer commands, const struct step *step) {
    vk_begin(commands, 0);
    if (exported)
        change_owner(commands, VK_QUEUE_FAMILY_EXTERNAL, vk_family);
    if (step) {
        vk_bind_slot(commands, step->slot);
        vk_dispatch(commands, step);
    } else {
        vkCmdCopyBuffer(commands, state.buffer, state.buffer, 1, &(VkBufferCopy){0, sizeof(uint32_t), sizeof(uint32_t)});
    }
    if (exported)
        change_owner(commands, vk_family, VK_QUEUE_FAMILY_EXTERNAL);
    else
        show_to_host(commands);
    VK(vkEndCommandBuffer, commands);
}

void handoff_record(const struct step *steps, size_t count) {
    for (size_t i = 0; i < count; i++)
        record_trip(trips[i], steps ? &steps[i] : NULL);
}

uint64_t handoff_submit(size_t trip) {
    uint64_t value = partner_value + 1;
    vk_submit(trips[trip], partner_value, value);
    partner_value = value + 1;
    return value;
}
#endif
