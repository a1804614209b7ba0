/* Names what a picture shows. It reads 224 x 224 RGB bytes from standard input. */
#include <stdio.h>

#include "resnet.h"

static _Alignas(RESNET_ARENA_ALIGNMENT) char arena[RESNET_ARENA_BYTES];
static uint8_t pixels[RESNET_ARG0_ELEMENTS];
static char labels[1000][256];

static int fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    return 1;
}

int main(void) {
    if (!resnet_cpu_supported()) return fail("this CPU is too old for the model; compile it with --cpu x86-64-v2");
    if (fread(pixels, 1, sizeof pixels, stdin) != sizeof pixels || getchar() != EOF) {
        return fail("the input is not 224 x 224 RGB bytes");
    }
    FILE *file = fopen("labels.txt", "r");
    for (int i = 0; i < 1000; i++) {
        if (!file || !fgets(labels[i], sizeof labels[i], file)) return fail("cannot read labels.txt");
    }
    fclose(file);

    int32_t classes[RESNET_RESULT0_ELEMENTS];
    float probabilities[RESNET_RESULT1_ELEMENTS];
    hlolift_context *context = hlolift_context_new(0);
    int32_t status = resnet_call(pixels, classes, probabilities, arena, context);
    hlolift_context_free(context);
    if (status != HLOLIFT_OK) return fail("the model failed");

    for (int i = 0; i < RESNET_RESULT0_ELEMENTS; i++) printf("%5.1f%%  %s", 100 * probabilities[i], labels[classes[i]]);
    return 0;
}
