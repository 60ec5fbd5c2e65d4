#version 450
layout(binding = 0) uniform sampler2D image;
layout(binding = 1) writeonly buffer Pixels { vec4 pixels[]; };

void main() {
    ivec2 at = ivec2(gl_GlobalInvocationID.xy);
    pixels[at.y * textureSize(image, 0).x + at.x] = texelFetch(image, at, 0);
}
