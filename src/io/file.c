#include "io/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool fail_with_errno(Error *error) {
    return fail(error, "%s", strerror(errno));
}

static bool write_all(int file, Bytes bytes) {
    for (size_t offset = 0; offset < bytes.size;) {
        ssize_t written = write(file, (const char *)bytes.data + offset, bytes.size - offset);
        if (written < 0 && errno != EINTR)
            return false;
        offset += (size_t)max64(written, 0);
    }
    return true;
}

/* Not mkstemp, whose files are private whatever the user's umask says. */
static int create_temporary(const char *directory, char *name, size_t size) {
    for (int attempt = 0;; attempt++) {
        if (snprintf(name, size, "%s/.bgi-%d-%d.tmp", directory, (int)getpid(), attempt) >= (int)size) {
            errno = ENAMETOOLONG;
            return -1;
        }
        int file = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (file >= 0 || errno != EEXIST)
            return file;
    }
}

static bool write_and_close(int file, const Bytes *parts, int count, Error *error) {
    bool written = true;
    for (int i = 0; written && i < count; i++)
        written = write_all(file, parts[i]);
    written = (written && fsync(file) == 0) || fail_with_errno(error);
    bool closed = close(file) == 0;
    return written && (closed || fail_with_errno(error));
}

void file_sync_directory(const char *directory) {
    int file = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (file < 0)
        return;
    fsync(file);
    close(file);
}

static bool join_path(const char *directory, const char *name, char path[PATH_MAX], Error *error) {
    const char *separator = strcmp(directory, "/") == 0 ? "" : "/";
    return snprintf(path, PATH_MAX, "%s%s%s", directory, separator, name) < PATH_MAX ||
           fail(error, "%s", strerror(ENAMETOOLONG));
}

static bool resolve_path(const char *path, char resolved[PATH_MAX], int depth, Error *error) {
    enum { MAX_DEPTH = 64 }; /* missing directories and dangling links */
    if (depth > MAX_DEPTH)
        return fail(error, "%s", strerror(ELOOP));
    if (realpath(path, resolved))
        return true;
    if (errno != ENOENT || strcmp(path, ".") == 0)
        return fail_with_errno(error);
    char directory[PATH_MAX], copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    if (!resolve_path(dirname(copy), directory, depth + 1, error))
        return false;
    snprintf(copy, sizeof copy, "%s", path);
    const char *name = basename(copy);
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0) {
        snprintf(resolved, PATH_MAX, "%s", name[1] ? dirname(directory) : directory);
        return true;
    }
    if (!join_path(directory, name, resolved, error))
        return false;
    ssize_t length = readlink(resolved, copy, sizeof copy - 1);
    if (length < 0)
        return true;
    copy[length] = '\0';
    char link_target[PATH_MAX];
    return join_path(copy[0] == '/' ? "/" : directory, copy, link_target, error) &&
           resolve_path(link_target, resolved, depth + 1, error);
}

bool file_resolve_path(const char *path, char resolved[PATH_MAX], Error *error) {
    return resolve_path(path, resolved, 0, error);
}

bool file_write_temporary(const char *target, const Bytes *parts, int count, char temporary[PATH_MAX], Error *error) {
    struct stat existing;
    bool replaces = stat(target, &existing) == 0;
    if (replaces && !S_ISREG(existing.st_mode))
        return fail(error, S_ISDIR(existing.st_mode) ? "it is a directory" : "it is not an ordinary file");
    if (replaces && access(target, W_OK) != 0)
        return fail_with_errno(error);
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", target);
    int file = create_temporary(dirname(copy), temporary, PATH_MAX);
    if (file < 0)
        return fail_with_errno(error);
    if (replaces)
        fchmod(file, existing.st_mode & ACCESSPERMS);
    bool written = write_and_close(file, parts, count, error);
    if (!written)
        unlink(temporary);
    return written;
}
