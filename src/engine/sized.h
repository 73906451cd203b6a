/* The public structs begin with their size, so that a caller may be older or newer than we are. */
#ifndef SL_ENGINE_SIZED_H
#define SL_ENGINE_SIZED_H

#include "base/error.h"

/* Copies the caller's struct into ours, of `size` bytes. Members that it lacks become zero. */
sluice_status sl_sized_read(const void *theirs, void *ours, size_t size, const char *type,
                            sluice_error *error);

/* Checks a struct that is to be filled, before any work is done. */
sluice_status sl_sized_check(const void *theirs, const char *type, sluice_error *error);

/* Fills a checked struct from ours, keeping its size. Members that we lack become zero. */
void sl_sized_write(void *theirs, const void *ours, size_t size);

#endif
