#include <stdio.h>
#include <string.h>

#include "both.h"

static _Alignas(64) char arena[BOTH_ARENA_BYTES], files[3][BOTH_WEIGHTS_BYTES + 64];
static float x[MANY_ARG0_ELEMENTS], y[MANY_RESULT0_ELEMENTS];

int main(int count, char **paths) {
    const size_t bytes = BOTH_WEIGHTS_BYTES;
    for (int i = 1; i < count; i++)
        if (fread(files[i - 1], 1, bytes + 1, fopen(paths[i], "rb")) != bytes) return 1;
    char *misaligned = memcpy(files[2] + 4, files[0], bytes);
    for (int i = 0; i < MANY_ARG0_ELEMENTS; i++) x[i] = 1;

    printf("%d\n", one_call(x, y, arena, NULL));
    printf("%d ", both_set_weights(files[1], bytes));
    printf("%d ", both_set_weights(files[0], bytes - 1));
    printf("%d ", both_set_weights(NULL, bytes));
    printf("%d ", both_set_weights(misaligned, bytes));
    printf("%d\n", both_set_weights(files[0], bytes));
    if (both_set_weights(files[1], 0) == HLOLIFT_OK || one_call(x, y, arena, NULL)) return 1;
    printf("%g ", y[3]);
    if (many_call(x, y, arena, NULL)) return 1;
    printf("%g\n", y[19 * 128 + 5]);
    return 0;
}
