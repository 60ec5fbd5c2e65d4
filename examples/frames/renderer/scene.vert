#version 450
// Two triangles: one that covers the frame, and one that turns in front of it.
layout(push_constant) uniform Frame { uint number; float aspect; };
layout(location = 0) out vec3 colour;

void main() {
    int corner = gl_VertexIndex % 3;
    if (gl_VertexIndex < 3) {
        gl_Position = vec4(corner == 1 ? 3 : -1, corner == 2 ? 3 : -1, 0, 1);
        colour = vec3(0.1, 0.15, corner == 2 ? 0.6 : 0.2);
    } else {
        float angle = radians(float(number % 360 + 120 * corner));
        gl_Position = vec4(0.8 * cos(angle) / aspect, 0.8 * sin(angle), 0, 1);
        colour = vec3(equal(ivec3(corner), ivec3(0, 1, 2)));
    }
}
