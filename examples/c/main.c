/* Calls the classifier of ../classify.mlir on two rows of features. */
#include <stdio.h>

#include "classify.h"

static _Alignas(CLASSIFY_ARENA_ALIGNMENT) char arena[CLASSIFY_ARENA_BYTES];

int main(void) {
    if (!classify_cpu_supported()) {
        fputs("this CPU is too old for the model; compile it with --cpu x86-64-v2\n", stderr);
        return 1;
    }
    const float features[CLASSIFY_ARG0_ELEMENTS] = {1, 2, 3, 4, 5, 6};
    float probabilities[CLASSIFY_RESULT0_DIM0][CLASSIFY_RESULT0_DIM1];

    hlolift_context *context = hlolift_context_new(0);
    int32_t status = classify_call(features, &probabilities[0][0], arena, context);
    hlolift_context_free(context);
    if (status != HLOLIFT_OK) {
        fprintf(stderr, "the model failed with status %d\n", (int)status);
        return 1;
    }
    for (int row = 0; row < CLASSIFY_RESULT0_DIM0; row++) {
        printf("%.4f %.4f\n", probabilities[row][0], probabilities[row][1]);
    }
    return 0;
}
