#version 450
layout(set = 0, binding = 0) uniform sampler2D combined;
layout(set = 0, binding = 1) writeonly buffer Result { float values[3]; };
layout(set = 1, binding = 0) uniform texture2D apart[2];
layout(set = 1, binding = 1) uniform sampler how;
layout(push_constant) uniform At { vec2 at; };

void main() {
    values[0] = textureLod(combined, at, 0).r;
    values[1] = textureLod(sampler2D(apart[0], how), at, 0).r;
    values[2] = textureLod(sampler2D(apart[1], how), at, 0).r;
}
