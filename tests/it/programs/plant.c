/* Steps plant.mlir on OpenMP's threads, and again on one thread with the header's stack. It has no runtime. */
#define _POSIX_C_SOURCE 200809L
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "plant.h"

static char arena[PLANT_ARENA_BYTES] __attribute__((aligned(PLANT_ARENA_ALIGNMENT)));
static plant_state alone, threaded;
static float seen[2];
static size_t most_tasks;

static void on_openmp(hlolift_context *context, hlolift_kernel kernel, void *data, size_t tasks) {
    (void)context;
    if (tasks > most_tasks) most_tasks = tasks;
#pragma omp parallel for num_threads(3) schedule(dynamic)
    for (size_t task = 0; task < tasks; task++) kernel(data, task, task + 1);
}

static int32_t three_steps(plant_state *state, hlolift_context *context) {
    const float gain = 0.5f, u[] = {2, 4};
    plant_inputs inputs;
    plant_outputs outputs;
    int32_t status = HLOLIFT_OK;
    inputs.control.gains._0 = &gain;
    inputs.control.default_ = u;
    outputs.sensors.seen = NULL;
    if (plant_step(state, &inputs, &outputs, arena, context) != HLOLIFT_MISSING_ARRAY) return 1;
    outputs.sensors.seen = seen;
    plant_state_init(state);
    for (int i = 0; i < 3 && status == HLOLIFT_OK; i++) status = plant_step(state, &inputs, &outputs, arena, context);
    return status;
}

static void *on_own_stack(void *state) { return three_steps((plant_state *)state, NULL) ? NULL : state; }

int main(void) {
    hlolift_context openmp = {on_openmp};
    pthread_attr_t attributes;
    pthread_t thread;
    void *outcome;
    pthread_attr_init(&attributes);
    /* Some systems give no thread so little. */
    if (pthread_attr_setstacksize(&attributes, PLANT_STACK_BYTES) && PLANT_STACK_BYTES >= PTHREAD_STACK_MIN) return 1;
    if (pthread_create(&thread, &attributes, on_own_stack, &alone) || pthread_join(thread, &outcome) || !outcome) return 2;
    if (three_steps(&threaded, &openmp) || most_tasks < 2 || memcmp(&alone, &threaded, sizeof alone)) return 3;
    if (PLANT_ARENA_BYTES >= sizeof alone.field.heat || PLANT_STACK_BYTES > 32 << 10) return 4;

    printf("%d: %g %g, %.4f, seen %g %g\n", alone.count, alone.x[0], alone.x[1], alone.field.heat[511][511], seen[0], seen[1]);
    for (const hlolift_array *array = plant_state_table; array->name; array++)
        printf("%s %s %zu %zu\n", array->name, array->type, array->rank ? array->shape[0] : 0, array->bytes);
    return (char *)&alone + plant_state_table[2].offset != (char *)alone.x || strcmp(PLANT_RESULT0_NAME, plant_output_table[0].name);
}
