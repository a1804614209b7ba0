/* Answers exchange.mlir. `scale` fails on a sum above 100. */
#include <stdio.h>
#include <string.h>
#include "exchange.h"

int32_t scale(const void *const *args, void *const *results, const char *config, size_t config_bytes) {
    const float *x = (const float *)args[0];
    if (x[0] > 100 || config_bytes != 1) return 7;
    for (int i = 0; i < 2; i++) ((float *)results[0])[i] = x[i] * (float)(config[0] - '0');
    return 0;
}

static int32_t note_trip(void *user, const hlolift_request *request) {
    memcpy(user, request->args[0].data, request->args[0].bytes);
    printf("send %d: %d\n", (int)request->index, *(int32_t *)user);
    return request->kind != HLOLIFT_SEND;
}

static int32_t feed(void *user, const hlolift_request *request) {
    float *fed = (float *)request->results[0].data;
    fed[0] = (float)*(int32_t *)user;
    fed[1] = 10;
    return request->kind != HLOLIFT_INFEED || request->arg_count != 0 || request->result_count != 1;
}

static int32_t report(void *user, const hlolift_request *request) {
    const hlolift_buffer *sum = request->args;
    (void)user;
    printf("%s[%zu]: %g %g\n", sum->type, sum->shape[sum->rank - 1], ((float *)sum->data)[0], ((float *)sum->data)[1]);
    return 0;
}

int main(void) {
    static char arena[EXCHANGE_ARENA_BYTES] __attribute__((aligned(EXCHANGE_ARENA_ALIGNMENT)));
    const float small[] = {1, 2}, large[] = {60, 0};
    float y[2];
    int32_t trip;
    hlolift_context *context = hlolift_context_new(2);
    if (exchange_call(small, y, arena, NULL) != HLOLIFT_NO_HANDLER) return 1;
    if (exchange_call(small, y, arena, context) != HLOLIFT_NO_HANDLER) return 2;
    hlolift_context_set_handler(context, HLOLIFT_SEND, HLOLIFT_ANY_INDEX, report, NULL);
    hlolift_context_set_handler(context, HLOLIFT_SEND, 5, note_trip, &trip);
    hlolift_context_set_handler(context, HLOLIFT_INFEED, 0, feed, &trip);
    hlolift_context_set_handler(context, HLOLIFT_OUTFEED, HLOLIFT_ANY_INDEX, report, NULL);
    if (exchange_call(small, y, arena, context) != HLOLIFT_OK) return 3;
    printf("result %g %g\n", y[0], y[1]);
    printf("status %d\n", exchange_call(large, y, arena, context));
    hlolift_context_free(context);
    return 0;
}
