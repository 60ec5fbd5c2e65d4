// Lights up a frame's edges. A block has one row, and the pitch is in bytes.
// The tally is the frames seen in order, the first that had a wrong pixel, and that pixel's place and alpha.
extern "C" __global__ void edges(const unsigned char *frame, unsigned char *result, unsigned *tally,
                                 unsigned width, unsigned height, unsigned pitch, unsigned number) {
    unsigned y = blockIdx.x;
    for (unsigned x = threadIdx.x; x < width; x += blockDim.x) {
        size_t at = (size_t)y * pitch + 4 * x, right = at + (x + 1 < width ? 4 : 0), below = at + (y + 1 < height ? pitch : 0);
        for (int c = 0; c < 3; c++) {
            int dx = frame[right + c] - frame[at + c], dy = frame[below + c] - frame[at + c];
            int value = frame[at + c] / 4 + 4 * ((dx < 0 ? -dx : dx) + (dy < 0 ? -dy : dy));
            result[at + c] = value < 255 ? value : 255;
        }
        result[at + 3] = 255;
        if (frame[at + 3] != (number >> 8 * (x % 4) & 255) && !tally[1]) tally[1] = number, tally[2] = y * width + x, tally[3] = frame[at + 3];
        if (at == 0 && tally[0] == number - 1) tally[0] = number;
    }
}
