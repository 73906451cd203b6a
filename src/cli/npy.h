/* NumPy's .npy files, written or read one row at a time: matrices of float32 and, for writing,
 * rows that are themselves matrices of int32. */
#ifndef SL_CLI_NPY_H
#define SL_CLI_NPY_H

#include "base/error.h"

#include <stdio.h>

/* A zeroed one is closed. */
typedef struct {
    FILE *file;
    const char *path;     /* borrowed */
    size_t rows, columns; /* a row is `columns` values of four bytes */
} sl_npy;

/* All leave `npy` to be closed, after a failure too. Opening checks the file's length. */
sluice_status sl_npy_create(const char *path, size_t rows, size_t columns, sl_npy *npy,
                            sluice_error *error);
sluice_status sl_npy_create_integers(const char *path, size_t rows, size_t groups,
                                     size_t group_size, sl_npy *npy, sluice_error *error);
sluice_status sl_npy_open(const char *path, sl_npy *npy, sluice_error *error);

sluice_status sl_npy_write_row(sl_npy *npy, const void *row, sluice_error *error);
sluice_status sl_npy_read_row(sl_npy *npy, float *row, sluice_error *error);

/* Fails when written rows did not reach the file. */
sluice_status sl_npy_close(sl_npy *npy, sluice_error *error);

#endif
