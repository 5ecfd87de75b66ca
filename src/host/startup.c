/* Puts the process in a known state, whatever it inherited from its parent and from the libraries' constructors. */
#include "core/resources.h"
#include "host/host.h"

#include <cblas.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <unistd.h>

static AffinityMask inherited_mask;

/* OpenBLAS's constructor starts a thread for each CPU of the affinity mask. Those would spin beside the thread pool,
 * and under a limit on processes or address space they abort or hang before main. Its OpenMP variant also binds the
 * main thread under OMP_PROC_BIND. So the constructors run with one CPU, and prepare_process restores the mask. */
static void narrow_affinity(void) {
    AffinityMask mask = {0};
    int cpu = sched_getcpu();
    if (cpu < 0 || sched_getaffinity(0, sizeof inherited_mask, inherited_mask.sets) != 0)
        return;
    CPU_SET_S((size_t)cpu, sizeof mask, mask.sets);
    sched_setaffinity(0, sizeof mask, mask.sets);
}

_Noreturn static void exit_without_blas_memory(void) {
    dprintf(STDERR_FILENO, "bgi: the address-space limit of %d MB (ulimit -v or -d) leaves no 128 MB buffer for BLAS\n",
            (int)(get_address_space_limit() >> 20));
    _exit(EXIT_FAILURE);
}

/* The constructor of OpenBLAS 0.3.29 maps a buffer, and retries forever if that fails. */
static void prepare_constructors(void) {
    if (get_address_space_limit() != UINT64_MAX && !can_map_blas_buffer())
        exit_without_blas_memory();
    narrow_affinity();
}

__attribute__((used, section(".preinit_array"))) static void (*const preinit_hook)(void) = prepare_constructors;

/* With SIGCHLD ignored, waitpid finds no child. A blocked signal would never stop bgi or the programs that it runs. */
static void reset_signals(void) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGCHLD, SIG_DFL);
}

/* The next file to be opened would take a closed stream's descriptor, and receive what is printed. The replacements
 * are open in the wrong direction, so that using them still fails. */
static void occupy_closed_streams(void) {
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0)
            open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

/* By default a freed tensor goes back to the kernel, and the next one pays a fault for each page. */
static void keep_freed_memory(void) {
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 512 << 20);
    mallopt(M_TOP_PAD, 16 << 20);
}

void prepare_process(void) {
    sched_setaffinity(0, sizeof inherited_mask, inherited_mask.sets);
    openblas_set_num_threads(1); /* BLAS runs inside the pool's threads */
    occupy_closed_streams();
    reset_signals();
    keep_freed_memory();
    if (reserve_blas_buffers(1) == 0)
        exit_without_blas_memory();
}
