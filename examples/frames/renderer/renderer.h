/* What the parts of the renderer share. Every error ends the program. */
#include <stdbool.h>
#include <stdint.h>
#include <vulkan/vulkan.h>

enum { RING = 3 };

#define VK(call) check(#call, call)
#define DEVICE_FUNCTION(name) ((PFN_##name)vkGetDeviceProcAddr(gpu.device, #name))

/* What the handle of each image says. */
struct handle {
    bool host_pages; /* else it is an opaque descriptor */
    bool dedicated;
    VkDeviceSize allocation_size, offset, pitch;
    uint32_t memory_type, width, height;
    VkFormat format;
    VkImageUsageFlags usage;
};

/* main.c */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
void check(const char *call, VkResult);

/* device.c */
extern struct gpu {
    VkPhysicalDevice physical;
    VkDevice device;
    uint32_t family;
    VkQueue queue;
} gpu;
void open_device(const char *uuid, const struct handle *, bool timeline);
VkImage import_image(const struct handle *, int fd);
VkImage new_attachment(const struct handle *);
VkSemaphore import_timeline(int fd);

/* scene.c */
void open_scene(const struct handle *, const VkImage shared[RING], bool direct);
void record_frame(VkCommandBuffer, uint32_t number);
