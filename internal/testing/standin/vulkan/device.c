// The entry points, and what the device says of itself.
#include "standin.h"
#include <dlfcn.h>

static VkInstance instance;

static void *lavapipe(const char *symbol) {
    return dlsym(dlopen(getenv("STANDIN_LAVAPIPE"), RTLD_NOW), symbol);
}

static PFN_vkGetInstanceProcAddr real_lookup;

PFN_vkVoidFunction real_command(const char *name) { return real_lookup(instance, name); }

void *find_struct(const void *chain, VkStructureType type) {
    VkBaseOutStructure *s = (VkBaseOutStructure *)chain;
    while (s && s->sType != type)
        s = s->pNext;
    return s;
}

static VkResult CreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *a, VkInstance *out) {
    VkResult result = ((PFN_vkCreateInstance)real_lookup(NULL, "vkCreateInstance"))(info, a, out);
    instance = *out;
    return result;
}

static void disguise(VkPhysicalDeviceProperties *p) {
    p->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    p->vendorID = vendor();
    strcpy(p->deviceName, "stand-in");
}

static void GetPhysicalDeviceProperties(VkPhysicalDevice p, VkPhysicalDeviceProperties *out) {
    REAL(GetPhysicalDeviceProperties)(p, out);
    disguise(out);
}

static void GetPhysicalDeviceProperties2(VkPhysicalDevice p, VkPhysicalDeviceProperties2 *out) {
    REAL(GetPhysicalDeviceProperties2)(p, out);
    disguise(&out->properties);
    describe_driver(out);
    VkPhysicalDevicePCIBusInfoPropertiesEXT *pci = find_struct(out, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT);
    if (pci) // where the stand-in for HIP has its first device
        *pci = (VkPhysicalDevicePCIBusInfoPropertiesEXT){pci->sType, pci->pNext, .pciDomain = 0xffff, .pciBus = 0xa0};
}

static const VkExtensionProperties added[] = {
    {VK_KHR_EXTERNAL_SEMAPHORE_FD_EXTENSION_NAME, 1},
    {VK_EXT_EXTERNAL_MEMORY_DMA_BUF_EXTENSION_NAME, 1},
    {VK_EXT_MEMORY_BUDGET_EXTENSION_NAME, 1},
    {VK_EXT_PCI_BUS_INFO_EXTENSION_NAME, 1},
    {VK_EXT_QUEUE_FAMILY_FOREIGN_EXTENSION_NAME, 1},
};

static int is_added(const char *name) {
    for (size_t i = 0; i < COUNT(added); i++)
        if (!strcmp(name, added[i].extensionName))
            return 1;
    return 0;
}

static VkResult EnumerateDeviceExtensionProperties(VkPhysicalDevice p, const char *layer, uint32_t *n,
                                                   VkExtensionProperties *out) {
    VkExtensionProperties all[512];
    uint32_t count = COUNT(all) - COUNT(added);
    REAL(EnumerateDeviceExtensionProperties)(p, layer, &count, all);
    memcpy(all + count, added, sizeof added);
    count += COUNT(added);
    if (!out || *n > count)
        *n = count;
    if (out)
        memcpy(out, all, *n * sizeof *out);
    return *n < count ? VK_INCOMPLETE : VK_SUCCESS;
}

static VkResult CreateDevice(VkPhysicalDevice p, const VkDeviceCreateInfo *asked, const VkAllocationCallbacks *a,
                             VkDevice *out) {
    const char *names[64];
    VkDeviceQueueCreateInfo queue = asked->pQueueCreateInfos[0];
    queue.queueFamilyIndex = 0;
    queue.queueCount = 1;
    VkDeviceCreateInfo info = *asked;
    info.queueCreateInfoCount = 1;
    info.pQueueCreateInfos = &queue;
    info.ppEnabledExtensionNames = names;
    info.enabledExtensionCount = 0;
    for (uint32_t i = 0; i < asked->enabledExtensionCount; i++)
        if (!is_added(asked->ppEnabledExtensionNames[i]))
            names[info.enabledExtensionCount++] = asked->ppEnabledExtensionNames[i];
    VkResult result = REAL(CreateDevice)(p, &info, a, out);
    if (result == VK_SUCCESS)
        start_queues(*out);
    return result;
}

static void DestroyDevice(VkDevice device, const VkAllocationCallbacks *a) {
    stop_queues();
    REAL(DestroyDevice)(device, a);
}

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name);

static const struct hook device_hooks[] = {
    HOOK(CreateInstance), HOOK(GetPhysicalDeviceProperties), HOOK(GetPhysicalDeviceProperties2),
    HOOK(EnumerateDeviceExtensionProperties), HOOK(CreateDevice), HOOK(DestroyDevice), HOOK(GetDeviceProcAddr), {0},
};

static PFN_vkVoidFunction hooked(const char *name) {
    const struct hook *tables[] = {device_hooks, image_hooks, memory_hooks, queue_hooks};
    for (size_t i = 0; i < COUNT(tables); i++)
        for (const struct hook *h = tables[i]; h->name; h++)
            if (!strcmp(name, h->name))
                return h->function;
    return NULL;
}

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name) {
    return hooked(name) ? hooked(name) : REAL(GetDeviceProcAddr)(device, name);
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance i, const char *name) {
    return hooked(name) ? hooked(name) : real_lookup(i, name);
}

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    real_lookup = lavapipe("vk_icdGetInstanceProcAddr");
    return ((PFN_vkNegotiateLoaderICDInterfaceVersion)lavapipe(__func__))(version);
}
