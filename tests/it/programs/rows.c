/* Picks among the sizes of rows.mlir, which has 4, 1 or 2 rows. */
#include <stdio.h>
#include "rows.h"

int main(void) {
    static char arena[ROWS_ARENA_BYTES] __attribute__((aligned(ROWS_ARENA_ALIGNMENT)));
    const float x[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 0, 0};
    float y[8];
    const void *const args[] = {x};
    void *const results[] = {y};
    if (rows_pick(3) || rows_pick_at_least(5) || rows_pick(2)->x_dim0 != 2 || rows_size1_call(x, y, arena, NULL)) return 1;
    for (size_t count = 1; count <= 3; count++) {
        const rows_size *size = rows_pick_at_least(count);
        if (size->call(args, results, arena, NULL) != HLOLIFT_OK || size->result_bytes[0] != 8 * size->x_dim0) return 2;
        printf("%zu of %zu: %g %g\n", count, size->x_dim0, y[2 * count - 2], y[2 * count - 1]);
    }
    return 0;
}
