#include <stdio.h>

#include "sine.h"

static _Alignas(64) char arena[SINE_ARENA_BYTES + 1];

int main(void) {
    float angle = 1, value;
    return sine_call(&angle, &value, arena, NULL) || printf("C: %.5f\n", value) < 0;
}
