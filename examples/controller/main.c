#include <stdio.h>

#include "cartpole.h"

static _Alignas(CARTPOLE_ARENA_ALIGNMENT) char arena[CARTPOLE_ARENA_BYTES];

int main(void) {
    float target = 1, force;
    const cartpole_inputs inputs = {.target = &target};
    const cartpole_outputs outputs = {.force = &force};
    cartpole_state loop;
    cartpole_state_init(&loop);

    for (int tick = 1; tick <= 1000; tick++) {
        if (cartpole_step(&loop, &inputs, &outputs, arena, NULL) != HLOLIFT_OK) return 1;
        if (tick % 100 == 0)
            printf("%2d s: cart at %5.2f m, pole at %5.2f rad, %5.2f N\n", tick / 100, loop.plant[0], loop.plant[1], force);
    }
    return 0;
}
