/* Children stay in bgi's process group, so that Ctrl-C, Ctrl-Z and password prompts work as in any pipeline. Their
 * descendants are found through /proc, which also reaches those that have left the group, as under timeout or mpirun.
 * An orphan is found only by the log that it inherited. The code that signal handlers run allocates nothing. */
#include "bind/watchdog.h"

#include "core/base.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define WATCHDOG_NAME "child-watchdog"

enum { MAX_PROCESSES = 4096, GRACE_MILLISECONDS = 500, POLL_MILLISECONDS = 5 };

typedef struct {
    int count;
    pid_t pids[MAX_PROCESSES];
} ProcessSet;

/* Children that bgi did not start, such as the tee of `bgi > >(tee log)`. */
static ProcessSet inherited_children;

static int watchdog_socket = -1;

static int find_process(const ProcessSet *set, pid_t pid) {
    for (int i = 0; i < set->count; i++)
        if (set->pids[i] == pid)
            return i;
    return -1;
}

static void add_process(ProcessSet *set, pid_t pid) {
    if (pid > 0 && set->count < MAX_PROCESSES && find_process(set, pid) < 0)
        set->pids[set->count++] = pid;
}

static void remove_process(ProcessSet *set, pid_t pid) {
    int index = find_process(set, pid);
    if (index >= 0)
        set->pids[index] = set->pids[--set->count];
}

/* The file has a space after each number. */
static void add_thread_children(ProcessSet *set, pid_t parent, const char *thread_id) {
    char path[320], text[256];
    snprintf(path, sizeof path, "/proc/%d/task/%s/children", parent, thread_id);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    pid_t child = 0;
    for (ssize_t length; (length = read(file, text, sizeof text)) > 0;)
        for (ssize_t i = 0; i < length; i++) {
            if (text[i] == ' ')
                add_process(set, child);
            child = text[i] == ' ' ? 0 : 10 * child + (text[i] - '0');
        }
    close(file);
}

static void add_children(ProcessSet *set, pid_t parent) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/task", parent);
    int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return;
    _Alignas(struct dirent64) char entries[4096];
    for (ssize_t length; (length = getdents64(directory, entries, sizeof entries)) > 0;)
        for (ssize_t offset = 0; offset < length;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + offset);
            add_thread_children(set, parent, entry->d_name);
            offset += entry->d_reclen;
        }
    close(directory);
}

/* Adds the descendants to the set and signals all. Each is stopped first, so that none forks or exits unseen. */
static void signal_trees(ProcessSet *set, int signal_number) {
    for (int i = 0; i < set->count; i++) {
        kill(set->pids[i], SIGSTOP);
        add_children(set, set->pids[i]);
    }
    for (int i = 0; i < set->count; i++)
        kill(set->pids[i], signal_number);
    for (int i = set->count - 1; i >= 0; i--)
        kill(set->pids[i], SIGCONT);
}

static void remove_exited_processes(ProcessSet *set) {
    for (int i = set->count - 1; i >= 0; i--)
        if (waitpid(set->pids[i], NULL, WNOHANG) > 0 || kill(set->pids[i], 0) != 0)
            set->pids[i] = set->pids[--set->count];
}

/* A zombie has no executable. An orphan can remain one for long, where process 1 is slow to wait for it. */
static bool has_running_process(const ProcessSet *set) {
    for (int i = 0; i < set->count; i++) {
        char path[32];
        snprintf(path, sizeof path, "/proc/%d/exe", set->pids[i]);
        if (access(path, F_OK) == 0 || errno != ENOENT)
            return true;
    }
    return false;
}

/* The grace period lets a client such as srun or docker end its remote part. */
static void terminate_trees(ProcessSet *set) {
    signal_trees(set, SIGTERM);
    for (int elapsed = 0; has_running_process(set) && elapsed < GRACE_MILLISECONDS; elapsed += POLL_MILLISECONDS) {
        nanosleep(&(struct timespec){.tv_nsec = POLL_MILLISECONDS * 1000000L}, NULL);
        remove_exited_processes(set);
    }
    signal_trees(set, SIGKILL);
}

void terminate_process_tree(pid_t root) {
    terminate_trees(&(ProcessSet){.count = 1, .pids = {root}});
}

static bool is_writing_to(pid_t pid, int descriptor, const struct stat *log_status) {
    char path[48];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, descriptor);
    return stat(path, &status) == 0 && status.st_dev == log_status->st_dev && status.st_ino == log_status->st_ino;
}

void terminate_log_writers(int log) {
    struct stat log_status;
    DIR *directory = fstat(log, &log_status) == 0 ? opendir("/proc") : NULL;
    if (!directory)
        return;
    ProcessSet writers = {0};
    for (const struct dirent *entry; (entry = readdir(directory));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && pid != getpid() &&
            (is_writing_to(pid, STDOUT_FILENO, &log_status) || is_writing_to(pid, STDERR_FILENO, &log_status)))
            add_process(&writers, pid);
    }
    closedir(directory);
    terminate_trees(&writers);
}

static void handle_termination(int signal_number) {
    ProcessSet children = {0};
    add_children(&children, getpid());
    for (int i = 0; i < inherited_children.count; i++)
        remove_process(&children, inherited_children.pids[i]);
    terminate_trees(&children);
    sigset_t own_signal;
    sigemptyset(&own_signal);
    sigaddset(&own_signal, signal_number);
    signal(signal_number, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &own_signal, NULL);
    raise(signal_number);
    _exit(128 + signal_number); /* process 1 of a container survives its own signal */
}

void install_termination_handlers(void) {
    static const int SIGNALS[] = {SIGTERM, SIGHUP, SIGQUIT};
    add_children(&inherited_children, getpid());
    struct sigaction action = {.sa_handler = handle_termination}, inherited;
    sigfillset(&action.sa_mask);
    for (int i = 0; i < LENGTH(SIGNALS); i++)
        if (sigaction(SIGNALS[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
            sigaction(SIGNALS[i], &action, NULL);
}

/* It has a session of its own, so that a signal to bgi's process group spares it. A fork would instead keep a copy of
 * every page that bgi changes later. */
static void start_watchdog(void) {
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) != 0)
        return;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, sockets[1], STDIN_FILENO);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    posix_spawn(NULL, "/proc/self/exe", &actions, &attributes, (char *[]){WATCHDOG_NAME, NULL}, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    close(sockets[1]);
    watchdog_socket = sockets[0];
}

/* A message is a process ID, negated to remove it. */
static void notify_watchdog(pid_t message) {
    if (watchdog_socket < 0)
        start_watchdog();
    TEMP_FAILURE_RETRY(send(watchdog_socket, &message, sizeof message, MSG_NOSIGNAL));
}

void watch_child(pid_t child) {
    notify_watchdog(child);
}

void unwatch_child(pid_t child) {
    notify_watchdog(-child);
}

void run_watchdog_if_requested(char **argv) {
    if (!argv[0] || strcmp(argv[0], WATCHDOG_NAME) != 0)
        return;
    ProcessSet children = {0};
    for (pid_t message; read(STDIN_FILENO, &message, sizeof message) == sizeof message;)
        if (message > 0)
            add_process(&children, message);
        else
            remove_process(&children, -message);
    terminate_trees(&children);
    _exit(EXIT_SUCCESS);
}
