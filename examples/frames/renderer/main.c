/* A plain Vulkan program, which draws numbered frames into a ring of images that another program made.
 *
 *   renderer last=N device=UUID kind=opaque-fd|host-pages allocation=N offset=N memory-type=N dedicated=0|1
 *            format=N usage=N width=N height=N pitch=N timeline=0|1 direct=0|1
 *
 * It inherits the descriptors below, and carries on after the last frame that is ready. */
#include "page.h"

#include <stdarg.h>
#include <stdlib.h>

#include "renderer.h"

enum { READY_PAGE = 3, FREE_PAGE, FIRST_IMAGE, READY_TIMELINE = FIRST_IMAGE + RING };

static struct semaphore ready; /* frames that are drawn */
static struct semaphore freed; /* frames that the other program has finished with */
static char **arguments;

void die(const char *format, ...) {
    char reason[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(reason, sizeof reason, format, values);
    va_end(values);
    fprintf(stderr, "renderer: %s\n", reason);
    if (ready.page) semaphore_fail(ready.page, reason);
    exit(1);
}

void check(const char *call, VkResult result) {
    if (result != VK_SUCCESS) die("%s gave VkResult %d", call, result);
}

static const char *text(const char *name) {
    size_t length = strlen(name);
    for (char **a = arguments; *a; a++)
        if (!strncmp(*a, name, length) && (*a)[length] == '=') return *a + length + 1;
    die("the argument %s=VALUE is missing", name);
}

static uint64_t number(const char *name) {
    char *end;
    uint64_t value = strtoull(text(name), &end, 10);
    if (*end || end == text(name)) die("%s is no number", name);
    return value;
}

static void open_semaphores(void) {
    struct semaphore opened;
    if (!semaphore_open(&freed, FREE_PAGE) || !semaphore_open(&opened, READY_PAGE)) die("descriptors 3 and 4 are no semaphores: %m");
    ready = opened;
    semaphore_take_seat(&ready);
}

static void await_slot(uint64_t frame) {
    if (frame <= RING || semaphore_wait(&freed, frame - RING)) return;
    uint32_t length = freed.page->length;
    die("waiting to draw frame %ju: %.*s", (uintmax_t)frame, (int)(length < sizeof freed.page->reason ? length : 0), freed.page->reason);
}

/* With a timeline the GPU signals the frame, and the processor only promises that it will. */
static void submit(VkCommandBuffer commands, VkFence done, VkSemaphore timeline, uint64_t frame) {
    VkTimelineSemaphoreSubmitInfo value = {
        .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, .signalSemaphoreValueCount = 1, .pSignalSemaphoreValues = &frame};
    VkSubmitInfo batch = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
    if (timeline) batch.pNext = &value, batch.signalSemaphoreCount = 1, batch.pSignalSemaphores = &timeline;
    VK(vkResetFences(gpu.device, 1, &done));
    VK(vkQueueSubmit(gpu.queue, 1, &batch, done));
    if (!timeline) VK(vkWaitForFences(gpu.device, 1, &done, VK_TRUE, UINT64_MAX));
    semaphore_raise(ready.page, timeline ? &ready.page->promised : &ready.page->value, frame);
}

static void draw(uint64_t first, uint64_t last, VkSemaphore timeline) {
    VkCommandPool pool;
    VkCommandBuffer commands[RING];
    VkFence done[RING];
    VkCommandPoolCreateInfo pool_info = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, .queueFamilyIndex = gpu.family};
    VK(vkCreateCommandPool(gpu.device, &pool_info, NULL, &pool));
    VkCommandBufferAllocateInfo count = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool, .commandBufferCount = RING};
    VK(vkAllocateCommandBuffers(gpu.device, &count, commands));
    VkFenceCreateInfo signalled = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO, .flags = VK_FENCE_CREATE_SIGNALED_BIT};
    for (int i = 0; i < RING; i++) VK(vkCreateFence(gpu.device, &signalled, NULL, &done[i]));

    for (uint64_t frame = first; frame <= last; frame++) {
        int slot = frame % RING;
        await_slot(frame);
        VK(vkWaitForFences(gpu.device, 1, &done[slot], VK_TRUE, UINT64_MAX));
        record_frame(commands[slot], frame);
        submit(commands[slot], done[slot], timeline, frame);
    }
    VK(vkWaitForFences(gpu.device, RING, done, VK_TRUE, UINT64_MAX));
}

int main(int count, char **given) {
    arguments = given + (count > 0);
    struct handle h = {
        .host_pages = !strcmp(text("kind"), "host-pages"), .allocation_size = number("allocation"), .offset = number("offset"),
        .pitch = number("pitch"), .memory_type = number("memory-type"), .width = number("width"), .height = number("height"),
        .format = number("format"), .usage = number("usage"), .dedicated = number("dedicated"),
    };
    open_semaphores();
    if (!h.host_pages && strcmp(text("kind"), "opaque-fd")) die("it cannot import a handle of kind %s", text("kind"));
    open_device(text("device"), &h, number("timeline"));
    VkImage images[RING];
    for (int i = 0; i < RING; i++) images[i] = import_image(&h, FIRST_IMAGE + i);
    open_scene(&h, images, number("direct"));
    draw(ready.page->value + 1, number("last"), number("timeline") ? import_timeline(READY_TIMELINE) : VK_NULL_HANDLE);
    semaphore_close(&ready);
    return 0;
}
