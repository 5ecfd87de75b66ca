/* Joining the job of an MPI launcher, and leaving it. Only the first rank prints, unless another fails by itself. */
#include "cluster/ranks.h"
#include "core/threads.h"
#include "host/host.h"

#include <sched.h>
#include <string.h>
#include <unistd.h>

static const Transport *transport;
static char last_error[4096] = "it ended with an error";

static int get_integer_variable(const char *name) {
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : 0;
}

/* `srun -n 4 --pty bash` gives its first task the terminal, and a command typed there is one process. An srun typed
 * there passes SLURM_PTY_PORT on to its tasks, which differ by their process ID. */
static bool is_in_srun_shell(void) {
    return getenv("SLURM_PTY_PORT") && get_integer_variable("SLURM_PROCID") == 0 &&
           get_integer_variable("SLURM_TASK_PID") != getpid();
}

/* An mpirun inside a SLURM job also has the variables of srun, which started its daemons. Both srun and MPICH's mpirun
 * set PMI_SIZE, but only the latter sets MPI_LOCALNRANKS. */
static int get_launcher_rank_count(void) {
    static const char *const VARIABLES[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
    const char *setting = getenv("BGI_MPI");
    if (setting && strcmp(setting, "0") == 0)
        return 1;
    if (is_in_srun_shell() && !getenv("OMPI_COMM_WORLD_SIZE") && !getenv("MPI_LOCALNRANKS"))
        return 1;
    for (int i = 0; i < LENGTH(VARIABLES); i++)
        if (get_integer_variable(VARIABLES[i]) > 0)
            return get_integer_variable(VARIABLES[i]);
    return 1;
}

/* A child process, whether bgi or a solver that uses MPI, must not identify itself as a rank of this job. */
static void unset_job_variables(void) {
    static const char *const PREFIXES[] = {"OMPI_MCA_", "OMPI_UNIVERSE_SIZE", "PMIX_", "PMI_FD", "PMI_PORT"};
    for (char **entry = environ; *entry;) {
        bool is_job_variable = false;
        for (int i = 0; i < LENGTH(PREFIXES); i++)
            is_job_variable |= strncmp(*entry, PREFIXES[i], strlen(PREFIXES[i])) == 0;
        char name[256];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(*entry, "="), *entry);
        if (!is_job_variable || !getenv(name) || unsetenv(name) != 0)
            entry++;
    }
    setenv("BGI_MPI", "0", 1);
}

typedef struct {
    char host[HOST_NAME_MAX + 1];
    cpu_set_t cpus;
} RankAffinity;

/* Ranks that may run on the same CPUs divide them. */
static bool divide_threads(Error *error) {
    RankAffinity *affinities = calloc((size_t)ranks_get_count(), sizeof *affinities);
    if (!affinities)
        return fail(error, "not enough memory");
    RankAffinity *local = &affinities[ranks_get_index()];
    gethostname(local->host, HOST_NAME_MAX);
    sched_getaffinity(0, sizeof local->cpus, &local->cpus);
    ranks_gather(affinities, NULL, sizeof *affinities);
    int overlapping_ranks = 0;
    for (const RankAffinity *other = affinities; other < affinities + ranks_get_count(); other++) {
        cpu_set_t common;
        CPU_AND(&common, &other->cpus, &local->cpus);
        overlapping_ranks += strcmp(other->host, local->host) == 0 && CPU_COUNT(&common) > 0;
    }
    threads_set(threads_count() / (int)max64(overlapping_ranks, 1));
    free(affinities);
    return true;
}

/* An exit handler, so that os.exit also runs it. */
static void leave_job(int status, void *unused) {
    (void)unused;
    ranks_set_standalone(false);
    fflush(NULL);
    JobStatus job_status = ranks_finalize(status != EXIT_SUCCESS);
    if (job_status.is_first_failure && ranks_get_index() > 0)
        fprintf(stderr, "rank %d: %s\n", ranks_get_index(), last_error);
    bool is_unreported_failure = job_status.job_error && status == EXIT_SUCCESS;
    if (is_unreported_failure && ranks_get_index() == 0)
        fprintf(stderr, "bgi: %s\n", job_status.job_error);
    if (!job_status.all_finalized)
        transport->abort(is_unreported_failure ? EXIT_FAILURE : status);
    transport->stop();
    if (is_unreported_failure)
        _exit(EXIT_FAILURE);
}

bool host_join_job(Error *error) {
    int count = get_launcher_rank_count();
    if (count == 1)
        return true;
    Family family = getenv("PMI_SIZE") && !getenv("OMPI_COMM_WORLD_SIZE") ? FAMILY_MPICH : FAMILY_OPEN_MPI;
    transport = transports[family] ? transports[family] : transports[!family];
    if (!transport)
        return fail(
            error,
            "a launcher started %d copies, which would write the same files, but this bgi was built without MPI: "
            "install Open MPI or MPICH and build it again, or set BGI_MPI=0 if each copy has work of its own",
            count);
    if (!ranks_start(transport, count, error))
        return false;
    on_exit(leave_job, NULL);
    unset_job_variables();
    return divide_threads(error) &&
           (ranks_get_index() == 0 || freopen("/dev/null", "w", stdout) || fail(error, "cannot open /dev/null"));
}

static int store_last_error(lua_State *L) {
    snprintf(last_error, sizeof last_error, "%s", luaL_tolstring(L, 1, NULL));
    return 0;
}

/* bgi.core.last_error(message) stores the message that a rank other than 0 prints if it is the first to fail. */
int bind_open_last_error(lua_State *L) {
    lua_pushcfunction(L, store_last_error);
    return 1;
}
