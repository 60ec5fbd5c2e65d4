// Linear images with the limits of a discrete GPU: none is an attachment, BGRA
// is no storage image, and not every memory type holds one.
#include "standin.h"

static void GetPhysicalDeviceFormatProperties(VkPhysicalDevice p, VkFormat format, VkFormatProperties *out) {
    REAL(GetPhysicalDeviceFormatProperties)(p, format, out);
    out->linearTilingFeatures &= ~VK_FORMAT_FEATURE_COLOR_ATTACHMENT_BIT;
    if (format == VK_FORMAT_B8G8R8A8_UNORM)
        out->linearTilingFeatures &= ~VK_FORMAT_FEATURE_STORAGE_IMAGE_BIT;
}

enum { LOCAL_OR_COHERENT = 1 << 1 | 1 << 2 };

static void GetImageMemoryRequirements(VkDevice d, VkImage image, VkMemoryRequirements *out) {
    REAL(GetImageMemoryRequirements)(d, image, out);
    out->memoryTypeBits = LOCAL_OR_COHERENT;
}

static void GetImageMemoryRequirements2(VkDevice d, const VkImageMemoryRequirementsInfo2 *info, VkMemoryRequirements2 *out) {
    REAL(GetImageMemoryRequirements2)(d, info, out);
    out->memoryRequirements.memoryTypeBits = LOCAL_OR_COHERENT;
}

const struct hook image_hooks[] = {
    HOOK(GetPhysicalDeviceFormatProperties), HOOK(GetImageMemoryRequirements), HOOK(GetImageMemoryRequirements2), {0},
};
