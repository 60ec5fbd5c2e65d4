#version 450
// The same as edges.cu, on storage images, which need no pitch.
layout(local_size_x = 128) in;
layout(binding = 0, rgba8) readonly uniform image2D frame;
layout(binding = 1, rgba8) writeonly uniform image2D result;
layout(binding = 2) buffer Tally { uint tally[4]; };
layout(push_constant) uniform Scalars { uint width, height, pitch, number; };

ivec4 pixel(uint x, uint y) { return ivec4(round(255 * imageLoad(frame, ivec2(min(x, width - 1), min(y, height - 1))))); }

void main() {
    uint y = gl_WorkGroupID.x;
    for (uint x = gl_LocalInvocationID.x; x < width; x += gl_WorkGroupSize.x) {
        ivec4 here = pixel(x, y), value = here / 4 + 4 * (abs(pixel(x + 1, y) - here) + abs(pixel(x, y + 1) - here));
        imageStore(result, ivec2(x, y), vec4(min(value.rgb, 255), 255) / 255);
        if (here.a != (number >> 8 * (x % 4) & 255) && tally[1] == 0) tally[1] = number, tally[2] = y * width + x, tally[3] = here.a;
        if (x + y == 0 && tally[0] == number - 1) tally[0] = number;
    }
}
