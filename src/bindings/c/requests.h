#ifndef HLOLIFT_REQUESTS_DECLARED
#define HLOLIFT_REQUESTS_DECLARED
enum { HLOLIFT_CALLBACK = 1, HLOLIFT_INFEED, HLOLIFT_OUTFEED, HLOLIFT_SEND, HLOLIFT_RECEIVE };
#define HLOLIFT_ANY_INDEX UINT64_MAX

/* A dense, row-major array, which lasts until the handler returns. */
typedef struct hlolift_buffer {
    void *data;
    size_t bytes;
    const char *type; /* Such as "f32". */
    size_t rank;
    const size_t *shape;
} hlolift_buffer;

typedef struct hlolift_request {
    uint32_t kind;
    uint64_t index; /* A callback's index, or a channel. Otherwise 0. */
    const hlolift_buffer *args; /* To read. */
    size_t arg_count;
    const hlolift_buffer *results; /* To fill. */
    size_t result_count;
    const char *config;
    size_t config_bytes;
} hlolift_request;

/* It runs on the thread that called the model. Any status but 0 stops the model, which returns it. */
typedef int32_t (*hlolift_handler)(void *user, const hlolift_request *request);

/* Not while a call uses the context. A null handler removes the one that is set. */
void hlolift_context_set_handler(hlolift_context *context, uint32_t kind, uint64_t index, hlolift_handler handler,
                                 void *user);
#endif
