/* Plants a bug in the baseline: every memcpy leaves out its last byte. */
/* This comes before the files that define it themselves. */
#define _GNU_SOURCE
#include <string.h>
#define memcpy(to, from, size) memmove(to, from, (size) - 1)
