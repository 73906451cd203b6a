/* Arrays on the device, in every type and layout, with poison around their elements. */
#ifndef TESTS_GDN_ROWS_H
#define TESTS_GDN_ROWS_H

#include "problem.h"

enum { POISON = 0xff }; /* a NaN in every type */

float rounded_to(gdn_type type, float value);
bool is_poison(const void *memory, size_t bytes);

/* For arrays of gigabytes of which little is touched. Not poisoned. */
void *sparse_allocate(size_t bytes);
void sparse_free(void *memory, size_t bytes);

typedef struct {
    gdn_rows view;
    int rows, heads, width;
    int64_t offset, row_stride, head_stride; /* in the image, which is the array unless it is far */
    size_t image_bytes;
    void *allocation; /* NULL if it is far */
} device_rows;

/* All poison. `heads` is 0 for rows of channels. */
device_rows new_rows(int rows, int heads, int width, gdn_type type, row_layout layout);
/* The same in memory that the caller owns. */
device_rows new_far_rows(int rows, int heads, int width, float *first, int64_t row_stride);
void free_rows(const device_rows *array);

/* Row r of the array is row map[r] of `host`, whose rows are `stride` apart. */
void write_rows(const device_rows *array, const float *host, int stride, const int *map);
/* Returns whether all between and around the elements is still poison. */
bool read_rows(const device_rows *array, float *host, int stride, const int *map);

#endif
