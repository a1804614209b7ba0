/* Calls probed.mlir on Windows, and unwinds to `main` from its custom call and from a fault in its kernel. */
#include <stdio.h>
#include <string.h>
#include <windows.h>

#include "probed.h"

static _Alignas(64) char arena[PROBED_ARENA_BYTES];
static float x[PROBED_ARG0_ELEMENTS], y[PROBED_RESULT0_ELEMENTS];

/* The model uses these, and the tables must bring their values back. */
register DWORD64 r12 __asm__("r12"), r15 __asm__("r15");

int main(void);

static int reaches_main(CONTEXT state) {
    DWORD64 base, frame;
    void *data;
    for (RUNTIME_FUNCTION *function; (function = RtlLookupFunctionEntry(state.Rip, &base, NULL));) {
        if (base + function->BeginAddress == (DWORD64)main) return state.R12 == 12 && state.R15 == 15;
        RtlVirtualUnwind(UNW_FLAG_NHANDLER, base, state.Rip, function, &state, &data, &frame, NULL);
    }
    return 0;
}

int32_t probe(const void *const *args, void *const *results, const char *config, size_t config_bytes) {
    CONTEXT here;
    RtlCaptureContext(&here);
    memcpy(results[0], args[0], sizeof y);
    return !reaches_main(here);
}

static LONG WINAPI on_fault(EXCEPTION_POINTERS *fault) { ExitProcess(reaches_main(*fault->ContextRecord) ? 0 : 4); }

int main(void) {
    r12 = 12, r15 = 15;
    for (int i = 0; i < PROBED_ARG0_ELEMENTS; i++) x[i] = i % 2;
    if (!probed_cpu_supported() || probed_call(x, x, y, arena, NULL) || y[0] != 0 || y[257] != 128) return 1;
#ifdef WITH_RUNTIME
    hlolift_context *threads = hlolift_context_new(3);
    for (int i = 0; i < 100; i++) {
        memset(y, 0, sizeof y);
        if (probed_call(x, x, y, arena, threads) || y[PROBED_RESULT0_ELEMENTS - 1] != 128) return 2;
        Sleep(i % 2 * 5);
    }
    hlolift_context_free(threads);
#endif
    AddVectoredExceptionHandler(1, on_fault);
    probed_call(NULL, x, y, arena, NULL);
    return 3;
}
