/* Reads sentences as rows of tokens, and prints how alike each is to the first. */
#include <inttypes.h>
#include <stdio.h>

#include "encoder.h"

enum { TOKENS = ENCODER_ARG0_DIM0, WIDTH = ENCODER_RESULT0_DIM0 };

static _Alignas(64) char arena[ENCODER_ARENA_BYTES];

static int read_tokens(int64_t *tokens) {
    for (int i = 0; i < TOKENS; i++)
        if (scanf("%" SCNd64, &tokens[i]) != 1) return 0;
    return 1;
}

int main(void) {
    int64_t tokens[TOKENS];
    float first[WIDTH], other[WIDTH];
    if (!read_tokens(tokens) || encoder_call(tokens, first, arena, NULL)) return 1;
    while (read_tokens(tokens)) {
        if (encoder_call(tokens, other, arena, NULL)) return 1;
        float cosine = 0;
        for (int i = 0; i < WIDTH; i++) cosine += first[i] * other[i];
        printf("%.3f\n", cosine);
    }
    return 0;
}
