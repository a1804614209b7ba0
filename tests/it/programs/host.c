/* The runtime in a host that has its own floating-point modes, signals, thread-local data and children. */
#define _GNU_SOURCE
#include <assert.h>
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

/* What compiled code sees of a context. */
typedef void kernel(void *const *pointers, size_t first_task, size_t end_task);
typedef struct context {
    void (*parallel)(struct context *, kernel *, void *const *pointers, size_t tasks);
} context;
context *hlolift_context_new(uint32_t threads);
void hlolift_context_free(context *);

static __thread volatile char local[3 << 20];
static pthread_barrier_t both;
static struct {
    int rounding;
    sigset_t blocked;
    pid_t id;
} worker;

/* Each of two tasks waits for the other, so the worker runs one. */
static void inspect(void *const *pointers, size_t first_task, size_t end_task) {
    volatile char scratch[500 << 10];
    for (size_t i = sizeof scratch; i > 0; i -= 1024) scratch[i - 1] = local[i];
    pthread_barrier_wait(&both);
    if (gettid() == getpid()) return;
    /* Thirds are inexact, so their sum shows the direction. */
    volatile float one = 1, minus_one = -1, three = 3;
    volatile float sum = one / three + minus_one / three;
    worker.rounding = sum > 0 ? FE_UPWARD : sum < 0 ? FE_DOWNWARD : FE_TONEAREST;
    pthread_sigmask(SIG_BLOCK, NULL, &worker.blocked);
    worker.id = gettid();
}

static void count(void *const *pointers, size_t first_task, size_t end_task) {
    *(size_t *)pointers[0] += end_task - first_task;
}

static int is_asleep(pid_t thread) {
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    FILE *file = fopen(path, "r");
    assert(fscanf(file, "%*d %*s %c", &state) == 1);
    fclose(file);
    return state == 'S';
}

int main(void) {
    /* A hang becomes a failure. */
    alarm(100);
    size_t done = 0;
    void *const pointers[] = {&done};
    pthread_barrier_init(&both, NULL, 2);
    context *pool = hlolift_context_new(2);

    const int modes[] = {FE_UPWARD, FE_DOWNWARD, FE_TONEAREST};
    for (int i = 0; i < 3; i++) {
        fesetround(modes[i]);
        pool->parallel(pool, inspect, pointers, 2);
        assert(worker.rounding == modes[i] && fegetround() == modes[i]);
    }

    sigset_t own;
    pthread_sigmask(SIG_BLOCK, NULL, &own);
    assert(!sigismember(&own, SIGUSR1) && sigismember(&worker.blocked, SIGUSR1));
    assert(sigismember(&worker.blocked, SIGINT) && !sigismember(&worker.blocked, SIGSEGV));

    while (!is_asleep(worker.id)) sched_yield();
    if (fork() == 0) {
        alarm(50);
        context *replacement = hlolift_context_new(2);
        for (int i = 0; i < 3; i++) pool->parallel(pool, count, pointers, 10);
        hlolift_context_free(pool);
        replacement->parallel(replacement, inspect, pointers, 2);
        hlolift_context_free(replacement);
        _exit(done != 30);
    }
    int status;
    wait(&status);
    hlolift_context_free(pool);
    return status != 0;
}
