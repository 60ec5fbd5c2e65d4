#version 450
// Gives each pixel its index plus the frame's number, so that a torn or stale frame shows.

layout(local_size_x = 256) in;
layout(binding = 0) writeonly buffer Frame { uint pixels[]; };
layout(push_constant) uniform Arguments { uint number, count; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < count)
        pixels[i] = i + number;
}
