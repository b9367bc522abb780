#include "plugin.h"

#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

const MpiPlugin kPullbackMpi{
    .start =
        [](int* rank, int* count) {
          int provided = 0;
          MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
          MPI_Comm_rank(MPI_COMM_WORLD, rank);
          MPI_Comm_size(MPI_COMM_WORLD, count);
        },
    .sum =
        [](void* data, int size, std::size_t width) {
          MPI_Allreduce(MPI_IN_PLACE, data, size, width == sizeof(float) ? MPI_FLOAT : MPI_DOUBLE,
                        MPI_SUM, MPI_COMM_WORLD);
        },
    .finish = [] { MPI_Finalize(); },
    .abort = [](int status) { MPI_Abort(MPI_COMM_WORLD, status); }};
