/* Lets one test source run on either device: it is built once plainly and once with TEST_ON_GPU. */
#ifndef TESTS_SUPPORT_DEVICE_H
#define TESTS_SUPPORT_DEVICE_H

#include "support/check.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef TEST_ON_GPU
#include <cuda_runtime_api.h>

#define assert_cuda(call) assert_string_equal(cudaGetErrorName(call), "cudaSuccess")

static inline bool device_is_missing(void) {
    int count = 0;
    if (cudaGetDeviceCount(&count) == cudaSuccess && count) return false;
    puts("skipped: there is no GPU");
    return true;
}

static inline void *device_allocate(size_t bytes) {
    void *memory = NULL;
    assert_cuda(cudaMalloc(&memory, bytes));
    return memory;
}

static inline void device_copy(void *to, const void *from, size_t bytes) {
    assert_cuda(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
}

static inline void device_fill(void *memory, int byte, size_t bytes) {
    assert_cuda(cudaMemset(memory, byte, bytes));
}

static inline void device_free(const void *memory) {
    assert_cuda(cudaFree((void *)memory));
}
#else
static inline bool device_is_missing(void) {
    return false;
}

static inline void *device_allocate(size_t bytes) {
    void *memory = NULL;
    assert_int_equal(posix_memalign(&memory, 256, bytes ? bytes : 1), 0);
    return memory;
}

static inline void device_copy(void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
}

static inline void device_fill(void *memory, int byte, size_t bytes) {
    memset(memory, byte, bytes);
}

static inline void device_free(const void *memory) {
    free((void *)memory);
}
#endif

/* Filled with NaN, so that what a kernel leaves unwritten shows. */
static inline void *device_poisoned(size_t bytes) {
    void *memory = device_allocate(bytes);
    device_fill(memory, 0xff, bytes);
    return memory;
}

static inline void *to_device(const void *from, size_t bytes) {
    void *memory = device_allocate(bytes);
    device_copy(memory, from, bytes);
    return memory;
}

static inline void *from_device(const void *from, size_t bytes) {
    void *memory = must_allocate(bytes, 1);
    device_copy(memory, from, bytes);
    return memory;
}

#endif
