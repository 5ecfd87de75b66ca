/* Atomic file writes. The bytes go to a temporary file in the same directory, which is synced and then renamed, so a
 * kill or a full disk at any moment leaves the existing file intact.
 *
 * Like every message of src/io, an error gives the cause and leaves naming the file to the caller. */
#pragma once

#include "core/base.h"
#include "core/error.h"

#include <linux/limits.h>

typedef struct {
    const void *data;
    size_t size;
} Bytes;

/* Returns the absolute path without symbolic links. The file and its directories need not exist. */
bool file_resolve_path(const char *path, char resolved[PATH_MAX], Error *error);

/* Writes the parts to a new temporary file beside `target`, a resolved path, with the permissions of a file that is
 * already there. The caller renames or removes it. */
bool file_write_temporary(const char *target, const Bytes *parts, int count, char temporary[PATH_MAX], Error *error);

/* Makes renames survive a power failure. Some file systems cannot, and each file is intact either way. */
void file_sync_directory(const char *directory);
