/* Terminates child processes and their descendants when bgi exits before them. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Sends SIGTERM to a process and its descendants, and SIGKILL to those that still run half a second later. */
void terminate_process_tree(pid_t root);

/* Does the same to every process whose standard output or error is this open file: the orphans of a failed child. */
void terminate_log_writers(int log);

/* Makes SIGTERM, SIGHUP and SIGQUIT terminate every child's tree, unless they are ignored, as under nohup. */
void install_termination_handlers(void);

/* Has the watchdog process terminate the child's tree however bgi dies, SIGKILL included. */
void watch_child(pid_t child);
void unwatch_child(pid_t child);

/* The watchdog is bgi's own executable, so main calls this first. It returns if `argv` is not the watchdog's. */
void run_watchdog_if_requested(char **argv);
