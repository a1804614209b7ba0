/* aot-compile examples/sharded.mlir -o sharded.a --header sharded.h
 * mpicc -I. examples/mpi/main.c sharded.a -o centre && mpirun -n 4 ./centre */
#include <mpi.h>
#include <stdio.h>

#include "sharded.h"

static _Alignas(SHARDED_ARENA_ALIGNMENT) char arena[SHARDED_ARENA_BYTES + 1];

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    hlolift_context *context = hlolift_context_for_mpi(MPI_COMM_WORLD, 1);

    /* Each rank makes only its own rows of the whole array 0, 1, 2, ... */
    const size_t starts[SHARDED_DEVICES][SHARDED_ARG0_WHOLE_RANK] = SHARDED_ARG0_STARTS;
    const size_t row = starts[rank % SHARDED_DEVICES][0];
    float x[SHARDED_ARG0_ELEMENTS], centred[SHARDED_RESULT0_ELEMENTS], mean[SHARDED_RESULT1_ELEMENTS];
    for (size_t i = 0; i < SHARDED_ARG0_ELEMENTS; i++) x[i] = (float)(row * SHARDED_ARG0_WHOLE_DIM1 + i);

    int32_t status = sharded_call(x, centred, mean, arena, context);
    if (status == HLOLIFT_OK) printf("row %zu: %g %g, less %g %g\n", row, centred[0], centred[1], mean[0], mean[1]);
    if (status == HLOLIFT_WRONG_DEVICE_COUNT) fprintf(stderr, "this needs %d ranks\n", SHARDED_DEVICES);

    hlolift_context_free(context);
    MPI_Finalize();
    return status != HLOLIFT_OK;
}
