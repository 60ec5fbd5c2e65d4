// A stand-in Vulkan driver for tests. It has lavapipe do the work, but shows
// what a discrete GPU has and lavapipe lacks, so that the validation layer can
// check those paths: several queues in three families, shareable timeline
// semaphores, memory that is not coherent, dma-buf handles and a memory budget.
// It serves one device at a time.
//
// It plays NVIDIA's driver, or with STANDIN_DRIVER=radv or =anv one of Mesa's:
// see drivers.c for how they differ.
#define _GNU_SOURCE
#define VK_NO_PROTOTYPES
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <vulkan/vk_icd.h>
#include <vulkan/vulkan_core.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

// REAL is lavapipe's version of a command.
#define REAL(name) ((PFN_vk##name)real_command("vk" #name))
PFN_vkVoidFunction real_command(const char *name);

struct hook {
    const char *name;
    PFN_vkVoidFunction function;
};
#define HOOK(name) {"vk" #name, (PFN_vkVoidFunction)name}
extern const struct hook image_hooks[], memory_hooks[], queue_hooks[];

void *find_struct(const void *chain, VkStructureType type);
int new_dma_buf(size_t size);
void *map_dma_buf(int fd, size_t size);
void start_queues(VkDevice device);
void stop_queues(void);

void describe_driver(VkPhysicalDeviceProperties2 *out);
uint32_t vendor(void);
VkResult check_host_pointer(const void *pointer);
extern _Atomic int has_unwritable_pages;
