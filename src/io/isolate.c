#include "io/isolate.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MIN_SECONDS = 3, BYTES_PER_SECOND = 1000000 };

/* The outcome is in shared memory, since the exit status is lost where SIGCHLD is ignored. */
typedef struct {
    bool succeeded;
    Error error;
} Outcome;

double get_file_size(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? (double)status.st_size : 0;
}

void isolate_restart_timeout(double byte_count) {
    time_t seconds = MIN_SECONDS + (time_t)(byte_count / BYTES_PER_SECOND);
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {.tv_sec = seconds}}, NULL);
}

bool isolate_read(bool (*read)(const char *path, const void *context, Error *error), const char *path,
                  const void *context, Error *error) {
    Outcome *outcome = mmap(NULL, sizeof *outcome, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (outcome == MAP_FAILED)
        return fail(error, "%s", strerror(errno));
    fail(&outcome->error, "it is damaged: a trial read crashed or timed out");
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        signal(SIGINT, SIG_DFL);
        signal(SIGPROF, SIG_DFL);
        close(STDERR_FILENO);
        isolate_restart_timeout(get_file_size(path));
        outcome->succeeded = read(path, context, &outcome->error);
        _exit(0);
    }
    if (child < 0)
        fail(&outcome->error, "%s", strerror(errno));
    else
        (void)TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    bool succeeded = outcome->succeeded;
    *error = outcome->error;
    munmap(outcome, sizeof *outcome);
    return succeeded;
}
