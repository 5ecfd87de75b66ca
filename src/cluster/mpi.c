/* The MPI transport. The library is loaded only under a launcher: linking it would slow every start, install allocator
 * hooks, and require MPI on every machine. The build defines its file name as MPI_LIBRARY. */
#include "cluster/transport.h"

#include <dlfcn.h>
#include <mpi.h>
#include <stddef.h>

static void *library;
static MPI_Comm world;
static MPI_Datatype byte;
static MPI_Request request;

/* Resolves an MPI function, once per call site. */
#define MPI(name)                                                                                                      \
    ({                                                                                                                 \
        static void *symbol;                                                                                           \
        symbol = symbol ? symbol : dlsym(library, "MPI_" #name);                                                       \
        (__typeof__(&MPI_##name))symbol;                                                                               \
    })

#ifdef OPEN_MPI
#define FAMILY FAMILY_OPEN_MPI
/* Open MPI's handles are the addresses of objects in the library. */
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, object) ((type)dlsym(library, #object))
#else
#define FAMILY FAMILY_MPICH
#endif

static bool start_mpi(int *rank, int *count, Error *error) {
    library = dlopen(MPI_LIBRARY, RTLD_NOW | RTLD_GLOBAL);
    if (!library)
        return fail(error, "cannot load MPI: %s", dlerror());
    int threading;
    MPI(Init_thread)(NULL, NULL, MPI_THREAD_FUNNELED, &threading);
    world = MPI_COMM_WORLD;
    byte = MPI_BYTE;
    MPI(Comm_rank)(world, rank);
    MPI(Comm_size)(world, count);
    return true;
}

static void begin_all_gather(void *buffer, BufferPartition partition) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): MPI_IN_PLACE is such a cast */
    MPI(Iallgatherv)(MPI_IN_PLACE, 0, byte, buffer, partition.bytes, partition.offsets, byte, world, &request);
}

static void begin_all_to_all(const void *from, void *to, BufferPartition partition) {
    MPI(Ialltoallv)
    (from, partition.bytes, partition.offsets, byte, to, partition.bytes, partition.offsets, byte, world, &request);
}

static bool test_request(void) {
    int finished;
    MPI(Test)(&request, &finished, &(MPI_Status){0});
    return finished;
}

static void finalize_mpi(void) {
    MPI(Finalize)();
}

static void abort_job(int status) {
    MPI(Abort)(world, status);
}

__attribute__((constructor)) static void register_transport(void) {
    static const Transport transport = {start_mpi,    begin_all_gather, begin_all_to_all,
                                        test_request, finalize_mpi,     abort_job};
    transports[FAMILY] = &transport;
}
