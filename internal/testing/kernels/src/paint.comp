#version 450
layout(binding = 0) readonly buffer Pixels { vec4 pixels[]; };
layout(binding = 1) writeonly uniform image2D image;

void main() {
    ivec2 at = ivec2(gl_GlobalInvocationID.xy);
    imageStore(image, at, pixels[at.y * imageSize(image).x + at.x]);
}
