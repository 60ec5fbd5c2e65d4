#version 450
// The alpha of every four pixels in a row spells the frame's number, lowest byte first.
layout(push_constant) uniform Frame { uint number; float aspect; };
layout(location = 0) in vec3 colour;
layout(location = 0) out vec4 pixel;

void main() {
    pixel = vec4(colour, float(number >> 8 * (uint(gl_FragCoord.x) % 4) & 255) / 255);
}
