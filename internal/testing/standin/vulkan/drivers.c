// How the drivers that the stand-in can play differ.
//
// radv takes only anonymous memory as host pages, and its buffers are smaller
// than its heaps. anv takes any pages, and fails every submission once some of
// them cannot be written.
#include "standin.h"
#include <stdio.h>

// The real limit is 4 GiB less 4 bytes, which lavapipe could not back.
#define RADV_MAX_BUFFER ((3ull << 29) - 4)

_Atomic int has_unwritable_pages;

static int plays(const char *name) { return getenv("STANDIN_DRIVER") && !strcmp(getenv("STANDIN_DRIVER"), name); }

uint32_t vendor(void) { return plays("radv") ? 0x1002 : plays("anv") ? 0x8086 : 0x10de; }

void describe_driver(VkPhysicalDeviceProperties2 *out) {
    VkPhysicalDeviceVulkan11Properties *v11 = find_struct(out, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES);
    VkPhysicalDeviceVulkan12Properties *v12 = find_struct(out, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES);
    VkPhysicalDeviceVulkan13Properties *v13 = find_struct(out, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES);
    if (v12)
        v12->driverID = plays("radv")  ? VK_DRIVER_ID_MESA_RADV
                        : plays("anv") ? VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA
                                       : VK_DRIVER_ID_NVIDIA_PROPRIETARY;
    if (v11 && plays("radv"))
        v11->maxMemoryAllocationSize = RADV_MAX_BUFFER;
    if (v13 && plays("radv"))
        v13->maxBufferSize = RADV_MAX_BUFFER;
}

VkResult check_host_pointer(const void *pointer) {
    if (!plays("radv") && !plays("anv"))
        return VK_SUCCESS;
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    unsigned long from, to, inode = 0;
    char access[5] = "";
    while (fscanf(maps, "%lx-%lx %4s %*s %*s %lu%*[^\n]", &from, &to, access, &inode) == 4 && (uintptr_t)pointer >= to)
        continue;
    fclose(maps);
    if (plays("radv"))
        return inode ? VK_ERROR_INVALID_EXTERNAL_HANDLE : VK_SUCCESS;
    if (access[1] != 'w')
        has_unwritable_pages = 1;
    return VK_SUCCESS;
}
