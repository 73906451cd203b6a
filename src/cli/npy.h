/* NumPy's .npy files, for a matrix of float32 that is written or read one row at a time. */
#ifndef SL_CLI_NPY_H
#define SL_CLI_NPY_H

#include "base/error.h"

#include <stdio.h>

/* A zeroed one is closed. */
typedef struct {
    FILE *file;
    const char *path; /* borrowed */
    size_t rows, columns;
} sl_npy;

/* Both leave `npy` to be closed, after a failure too. Opening checks the file's length. */
sluice_status sl_npy_create(const char *path, size_t rows, size_t columns, sl_npy *npy,
                            sluice_error *error);
sluice_status sl_npy_open(const char *path, sl_npy *npy, sluice_error *error);

sluice_status sl_npy_write_row(sl_npy *npy, const float *row, sluice_error *error);
sluice_status sl_npy_read_row(sl_npy *npy, float *row, sluice_error *error);

/* Fails when written rows did not reach the file. */
sluice_status sl_npy_close(sl_npy *npy, sluice_error *error);

#endif
