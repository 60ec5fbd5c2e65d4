#include <gpuhost.h>
#include <stdlib.h>

/* The same as edges.cu. */
void edges(const gpuhost_block *b, const uint8_t *frame, uint8_t *result, uint32_t *tally,
           uint32_t width, uint32_t height, uint32_t pitch, uint32_t number) {
    uint32_t y = b->index.x;
    for (uint32_t x = 0; x < width; x++) {
        size_t at = (size_t)y * pitch + 4 * x, right = at + (x + 1 < width ? 4 : 0), below = at + (y + 1 < height ? pitch : 0);
        for (int c = 0; c < 3; c++) {
            int value = frame[at + c] / 4 + 4 * (abs(frame[right + c] - frame[at + c]) + abs(frame[below + c] - frame[at + c]));
            result[at + c] = value < 255 ? value : 255;
        }
        result[at + 3] = 255;
        if (frame[at + 3] != (number >> 8 * (x % 4) & 255) && !tally[1]) tally[1] = number, tally[2] = y * width + x, tally[3] = frame[at + 3];
        if (at == 0 && tally[0] == number - 1) tally[0] = number;
    }
}
