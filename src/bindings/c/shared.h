#ifndef HLOLIFT_CONTEXT_DECLARED
#define HLOLIFT_CONTEXT_DECLARED
#define HLOLIFT_OK 0

/* A pool of threads, in the runtime. 0 threads means one for each core. */
typedef struct hlolift_context hlolift_context;
hlolift_context *hlolift_context_new(uint32_t threads);
void hlolift_context_free(hlolift_context *context);
#endif

#ifndef HLOLIFT_ARRAY_DECLARED
#define HLOLIFT_ARRAY_DECLARED
/* Runs the tasks from `first` up to `end`. */
typedef void (*hlolift_kernel)(void *data, size_t first, size_t end);

/* For threads of your own, with no runtime, fill this in. `parallel` has the kernel run each task below `tasks` once, in
 * any order and on any threads, and returns when all have ended. */
struct hlolift_context {
    void (*parallel)(hlolift_context *context, hlolift_kernel kernel, void *data, size_t tasks);
};

/* A row of a table of arrays. The row after the last has a null name. */
typedef struct hlolift_array {
    const char *name;
    const char *type; /* Such as "f32". */
    size_t rank;
    const size_t *shape;
    size_t bytes;
    size_t position; /* In the function's `args`, or in its `results`. */
    size_t offset;   /* In its struct: of the pointer to it or, in a state, of the array itself. */
} hlolift_array;
#endif
