/* Launches and transfers on one Vulkan queue. */
#include "vulkan_device.h"

#if HAVE_VULKAN
#include <string.h>

enum {
    IN_FLIGHT = 16,        /* command buffers */
    BATCH = 256,           /* dispatches in one submission */
    STAGE_BYTES = 8 << 20, /* a piece of a pageable upload */
};

static VkCommandBuffer ring[IN_FLIGHT], recorded;
static uint64_t submitted;
static struct vk_buffer device, host;
static size_t buffer_bytes;

static void finish(void) { vk_wait(submitted); }

static VkCommandBuffer begin(void) {
    if (submitted >= IN_FLIGHT)
        vk_wait(submitted + 1 - IN_FLIGHT);
    VkCommandBuffer commands = ring[submitted % IN_FLIGHT];
    vk_begin(commands, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT);
    return commands;
}

static void submit(VkCommandBuffer commands) {
    VK(vkEndCommandBuffer, commands);
    vk_submit(commands, 0, ++submitted);
}

/* Makes all that has been written visible to later commands and to the host. */
static void full_barrier(VkCommandBuffer commands) {
    VkMemoryBarrier barrier = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
        .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
        .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT | VK_ACCESS_HOST_READ_BIT,
    };
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                         VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0, NULL, 0, NULL);
}

static void copy(VkBuffer to, VkBuffer from, size_t offset, size_t size) {
    VkCommandBuffer commands = begin();
    vkCmdCopyBuffer(commands, from, to, 1, &(VkBufferCopy){offset, offset, size});
    full_barrier(commands);
    submit(commands);
}

static void clear_device(void) {
    VkCommandBuffer commands = begin();
    vkCmdFillBuffer(commands, device.buffer, 0, buffer_bytes, 0);
    full_barrier(commands);
    submit(commands);
}

static void open_buffers(const struct job *job, bool transfer_queue, size_t bytes) {
    vk_open(job, transfer_queue, false);
    vk_new_commands(ring, IN_FLIGHT);
    buffer_bytes = bytes;
    device = vk_new_buffer(bytes, MEMORY_DEVICE);
    host = vk_new_buffer(bytes, MEMORY_HOST);
}

static void open_kernels(const struct job *job) {
    open_buffers(job, false, state_bytes(job));
    vk_new_commands(&recorded, 1);
    vk_load_kernels(job, device.buffer);
    clear_device();
}

/* A kernel needs a barrier if one since the last barrier wrote its slot. Within a
 * plan the slots only rise, so a kernel that starts on a new one needs none. */
static void record_steps(VkCommandBuffer commands, const struct step *steps, size_t count) {
    VkMemoryBarrier barrier = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
        .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
        .dstAccessMask = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT,
    };
    VkPipelineStageFlags compute = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    for (size_t i = 0; i < count; i++) {
        bool new_slot = i > 0 && steps[i].slot != steps[i - 1].slot;
        if (i == 0 || new_slot)
            vk_bind_slot(commands, steps[i].slot);
        if (!new_slot)
            vkCmdPipelineBarrier(commands, compute, compute, 0, 1, &barrier, 0, NULL, 0, NULL);
        vk_dispatch(commands, &steps[i]);
    }
}

static void launch(const struct step *steps, size_t count) {
    for (size_t done = 0; done < count; done += BATCH) {
        VkCommandBuffer commands = begin();
        record_steps(commands, steps + done, count - done < BATCH ? count - done : BATCH);
        submit(commands);
    }
}

static void launch_and_finish(const struct step *steps, size_t count) {
    launch(steps, count);
    finish();
}

/* The message and the reply are in the worker's own mapped buffer. */
static void request(const struct job *job, size_t slot, const void *message, void *reply, const struct step *steps) {
    (void)message, (void)reply;
    vk_request(job, slot, device.buffer, steps);
}

static void record(const struct step *steps, size_t count) {
    vk_begin(recorded, VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT);
    record_steps(recorded, steps, count);
    VK(vkEndCommandBuffer, recorded);
}

static void replay(void) { vk_submit(recorded, 0, ++submitted); }

static void download(void) { copy(host.buffer, device.buffer, 0, buffer_bytes); }

static uint32_t read_slot(size_t slot) {
    VkCommandBuffer commands = begin();
    full_barrier(commands);
    submit(commands);
    copy(host.buffer, device.buffer, slot_offset(slot), SLOT_BYTES);
    finish();
    return *(const uint32_t *)((const char *)host.mapped + slot_offset(slot));
}

static void *open_transfers(const struct job *job) {
    open_buffers(job, true, job->bytes);
    return host.mapped;
}

static void upload(void) { copy(device.buffer, host.buffer, 0, buffer_bytes); }

/* The device copies one piece while the processor stages the next. */
static void upload_pageable(const void *source) {
    for (size_t done = 0; done < buffer_bytes; done += STAGE_BYTES) {
        size_t size = buffer_bytes - done < STAGE_BYTES ? buffer_bytes - done : STAGE_BYTES;
        memcpy((char *)host.mapped + done, (const char *)source + done, size);
        copy(device.buffer, host.buffer, done, size);
    }
}

static void renew_device(void) {
    vkDestroyBuffer(vk_device, device.buffer, NULL);
    vkFreeMemory(vk_device, device.memory, NULL);
    device = vk_new_buffer(buffer_bytes, MEMORY_DEVICE);
}

const struct api vulkan_api = {
    .name = "vulkan",
    .wait = finish,
    .open_kernels = open_kernels,
    .launch = launch,
    .record = record,
    .replay = replay,
    .read_slot = read_slot,
    .launch_on_two_streams = launch_and_finish,
    .launch_on_new_stream = launch_and_finish,
    .open_worker = vk_open_worker,
    .request = request,
    .open_transfers = open_transfers,
    .upload = upload,
    .upload_pageable = upload_pageable,
    .download = download,
    .clear_device = clear_device,
    .renew_device = renew_device,
    .imports = true,
};
#endif
