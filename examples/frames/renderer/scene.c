/* The graphics pipeline, and the commands of a frame. Where a driver draws to no
 * linear image, the frame goes to an attachment of our own and is copied from there. */
#include "renderer.h"

static const uint32_t vertex_code[] = {
#include "scene.vert.inc"
};
static const uint32_t fragment_code[] = {
#include "scene.frag.inc"
};

struct constants {
    uint32_t number;
    float aspect;
};

static const VkShaderStageFlags stages = VK_SHADER_STAGE_VERTEX_BIT | VK_SHADER_STAGE_FRAGMENT_BIT;
static const VkImageSubresourceRange whole = {.aspectMask = VK_IMAGE_ASPECT_COLOR_BIT, .levelCount = 1, .layerCount = 1};

static VkRect2D area;
static VkRenderPass pass;
static VkPipelineLayout layout;
static VkPipeline pipeline;
static struct slot {
    VkImage shared, target;
    VkFramebuffer framebuffer;
} slots[RING];

static void make_pass(VkFormat format) {
    VkAttachmentDescription attachment = {
        .format = format, .samples = VK_SAMPLE_COUNT_1_BIT, .loadOp = VK_ATTACHMENT_LOAD_OP_DONT_CARE, .storeOp = VK_ATTACHMENT_STORE_OP_STORE,
        .stencilLoadOp = VK_ATTACHMENT_LOAD_OP_DONT_CARE, .stencilStoreOp = VK_ATTACHMENT_STORE_OP_DONT_CARE,
        .initialLayout = VK_IMAGE_LAYOUT_GENERAL, .finalLayout = VK_IMAGE_LAYOUT_GENERAL};
    VkSubpassDescription subpass = {.colorAttachmentCount = 1, .pColorAttachments = &(VkAttachmentReference){0, VK_IMAGE_LAYOUT_GENERAL}};
    VkRenderPassCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_RENDER_PASS_CREATE_INFO, .attachmentCount = 1, .pAttachments = &attachment, .subpassCount = 1, .pSubpasses = &subpass};
    VK(vkCreateRenderPass(gpu.device, &info, NULL, &pass));
}

static VkPipelineShaderStageCreateInfo shader(VkShaderStageFlagBits which, const uint32_t *code, size_t size) {
    VkPipelineShaderStageCreateInfo stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, .stage = which, .pName = "main"};
    VkShaderModuleCreateInfo info = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = size, .pCode = code};
    VK(vkCreateShaderModule(gpu.device, &info, NULL, &stage.module));
    return stage;
}

static void make_pipeline(void) {
    VkPipelineLayoutCreateInfo layout_info = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, .pushConstantRangeCount = 1,
        .pPushConstantRanges = &(VkPushConstantRange){stages, 0, sizeof(struct constants)}};
    VK(vkCreatePipelineLayout(gpu.device, &layout_info, NULL, &layout));
    VkPipelineShaderStageCreateInfo shaders[] = {
        shader(VK_SHADER_STAGE_VERTEX_BIT, vertex_code, sizeof vertex_code), shader(VK_SHADER_STAGE_FRAGMENT_BIT, fragment_code, sizeof fragment_code)};
    VkPipelineColorBlendAttachmentState all_channels = {
        .colorWriteMask = VK_COLOR_COMPONENT_R_BIT | VK_COLOR_COMPONENT_G_BIT | VK_COLOR_COMPONENT_B_BIT | VK_COLOR_COMPONENT_A_BIT};
    VkGraphicsPipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_GRAPHICS_PIPELINE_CREATE_INFO, .stageCount = 2, .pStages = shaders, .layout = layout, .renderPass = pass,
        .pVertexInputState = &(VkPipelineVertexInputStateCreateInfo){.sType = VK_STRUCTURE_TYPE_PIPELINE_VERTEX_INPUT_STATE_CREATE_INFO},
        .pInputAssemblyState = &(VkPipelineInputAssemblyStateCreateInfo){
            .sType = VK_STRUCTURE_TYPE_PIPELINE_INPUT_ASSEMBLY_STATE_CREATE_INFO, .topology = VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST},
        .pViewportState = &(VkPipelineViewportStateCreateInfo){
            .sType = VK_STRUCTURE_TYPE_PIPELINE_VIEWPORT_STATE_CREATE_INFO, .scissorCount = 1, .pScissors = &area,
            .viewportCount = 1, .pViewports = &(VkViewport){0, 0, area.extent.width, area.extent.height, 0, 1}},
        .pRasterizationState = &(VkPipelineRasterizationStateCreateInfo){.sType = VK_STRUCTURE_TYPE_PIPELINE_RASTERIZATION_STATE_CREATE_INFO, .lineWidth = 1},
        .pMultisampleState = &(VkPipelineMultisampleStateCreateInfo){
            .sType = VK_STRUCTURE_TYPE_PIPELINE_MULTISAMPLE_STATE_CREATE_INFO, .rasterizationSamples = VK_SAMPLE_COUNT_1_BIT},
        .pColorBlendState = &(VkPipelineColorBlendStateCreateInfo){
            .sType = VK_STRUCTURE_TYPE_PIPELINE_COLOR_BLEND_STATE_CREATE_INFO, .attachmentCount = 1, .pAttachments = &all_channels},
    };
    VK(vkCreateGraphicsPipelines(gpu.device, VK_NULL_HANDLE, 1, &info, NULL, &pipeline));
}

static VkFramebuffer framebuffer_of(VkImage image, VkFormat format) {
    VkImageViewCreateInfo view_info = {
        .sType = VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO, .image = image, .viewType = VK_IMAGE_VIEW_TYPE_2D, .format = format, .subresourceRange = whole};
    VkImageView view;
    VK(vkCreateImageView(gpu.device, &view_info, NULL, &view));
    VkFramebufferCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_FRAMEBUFFER_CREATE_INFO, .renderPass = pass, .attachmentCount = 1, .pAttachments = &view,
        .width = area.extent.width, .height = area.extent.height, .layers = 1};
    VkFramebuffer framebuffer;
    VK(vkCreateFramebuffer(gpu.device, &info, NULL, &framebuffer));
    return framebuffer;
}

void open_scene(const struct handle *h, const VkImage shared[RING], bool direct) {
    if (!(h->usage & (direct ? VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT : VK_IMAGE_USAGE_TRANSFER_DST_BIT)))
        die("it cannot %s to an image with the usage %#x", direct ? "draw" : "copy", h->usage);
    area.extent = (VkExtent2D){h->width, h->height};
    make_pass(h->format);
    make_pipeline();
    for (int i = 0; i < RING; i++) {
        VkImage target = direct ? shared[i] : new_attachment(h);
        slots[i] = (struct slot){shared[i], target, framebuffer_of(target, h->format)};
    }
}

/* Orders all work before it with all after it. The image ends in the general layout, which is how a shared one is passed on. */
static void barrier(VkCommandBuffer commands, VkImage image, VkImageLayout before, uint32_t from, uint32_t to) {
    VkImageMemoryBarrier b = {
        .sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER, .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
        .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT, .oldLayout = before, .newLayout = VK_IMAGE_LAYOUT_GENERAL,
        .srcQueueFamilyIndex = from, .dstQueueFamilyIndex = to, .image = image, .subresourceRange = whole};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 0, NULL, 0, NULL, 1, &b);
}

void record_frame(VkCommandBuffer commands, uint32_t number) {
    const struct slot *s = &slots[number % RING];
    VkCommandBufferBeginInfo once = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    VK(vkBeginCommandBuffer(commands, &once));
    barrier(commands, s->shared, VK_IMAGE_LAYOUT_GENERAL, VK_QUEUE_FAMILY_EXTERNAL, gpu.family);
    if (s->target != s->shared) barrier(commands, s->target, VK_IMAGE_LAYOUT_UNDEFINED, VK_QUEUE_FAMILY_IGNORED, VK_QUEUE_FAMILY_IGNORED);

    VkRenderPassBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_RENDER_PASS_BEGIN_INFO, .renderPass = pass, .framebuffer = s->framebuffer, .renderArea = area};
    struct constants constants = {number, (float)area.extent.width / area.extent.height};
    vkCmdBeginRenderPass(commands, &begin, VK_SUBPASS_CONTENTS_INLINE);
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_GRAPHICS, pipeline);
    vkCmdPushConstants(commands, layout, stages, 0, sizeof constants, &constants);
    vkCmdDraw(commands, 6, 1, 0, 0);
    vkCmdEndRenderPass(commands);

    if (s->target != s->shared) {
        VkImageSubresourceLayers colour = {.aspectMask = VK_IMAGE_ASPECT_COLOR_BIT, .layerCount = 1};
        VkImageCopy all = {.srcSubresource = colour, .dstSubresource = colour, .extent = {area.extent.width, area.extent.height, 1}};
        barrier(commands, s->target, VK_IMAGE_LAYOUT_GENERAL, VK_QUEUE_FAMILY_IGNORED, VK_QUEUE_FAMILY_IGNORED);
        vkCmdCopyImage(commands, s->target, VK_IMAGE_LAYOUT_GENERAL, s->shared, VK_IMAGE_LAYOUT_GENERAL, 1, &all);
    }
    barrier(commands, s->shared, VK_IMAGE_LAYOUT_GENERAL, gpu.family, VK_QUEUE_FAMILY_EXTERNAL);
    VK(vkEndCommandBuffer(commands));
}
