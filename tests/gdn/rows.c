#include "rows.h"

#include "base/half.h"

#include <sys/mman.h>

enum { GUARD_ELEMENTS = 256, PARALLEL_BYTES = 1 << 20 };

static uint16_t narrow(gdn_type type, float value) {
    return type == GDN_F16 ? sl_f32_to_f16(value) : sl_f32_to_bf16(value);
}

static float widen(gdn_type type, uint16_t bits) {
    return type == GDN_F16 ? sl_f16_to_f32(bits) : sl_bf16_to_f32(bits);
}

float rounded_to(gdn_type type, float value) {
    return type == GDN_F32 ? value : widen(type, narrow(type, value));
}

bool is_poison(const void *memory, size_t bytes) {
    const unsigned char *first = memory;
    return !bytes || (*first == POISON && !memcmp(first, first + 1, bytes - 1));
}

#ifdef TEST_ON_GPU
void *sparse_allocate(size_t bytes) {
    return device_allocate(bytes);
}

void sparse_free(void *memory, size_t bytes) {
    (void)bytes;
    device_free(memory);
}
#else
void *sparse_allocate(size_t bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    assert_ptr_not_equal(memory, MAP_FAILED);
    return memory;
}

void sparse_free(void *memory, size_t bytes) {
    if (memory) assert_int_equal(munmap(memory, bytes), 0);
}
#endif

static size_t element_bytes(gdn_type type) {
    return type == GDN_F32 ? 4 : 2;
}

static device_rows lay_out(int rows, int heads, int width, gdn_type type, row_layout layout) {
    device_rows a = {.view.type = type, .rows = rows, .heads = SL_MAX(heads, 1), .width = width};
    int gap = layout == STRIDED ? 4 : layout == UNALIGNED;
    a.offset = gap;
    a.head_stride = width + gap;
    a.row_stride = a.heads * a.head_stride + gap + gap;
    size_t elements = a.offset + rows * a.row_stride + GUARD_ELEMENTS;
    a.image_bytes = elements * element_bytes(type);
    if (layout == HEAD_MAJOR) a.row_stride = width, a.head_stride = (int64_t)rows * width;
    if (layout != PACKED) a.view.row_stride = a.row_stride;
    if (layout != PACKED && heads) a.view.head_stride = a.head_stride;
    return a;
}

device_rows new_rows(int rows, int heads, int width, gdn_type type, row_layout layout) {
    device_rows a = lay_out(rows, heads, width, type, layout);
    a.allocation = device_poisoned(a.image_bytes);
    a.view.data = (char *)a.allocation + a.offset * element_bytes(type);
    return a;
}

device_rows new_far_rows(int rows, int heads, int width, float *first, int64_t row_stride) {
    device_rows a = lay_out(rows, heads, width, GDN_F32, PACKED);
    a.view = (gdn_rows){.data = first, .row_stride = row_stride};
    for (int row = 0; row < rows; row++)
        device_fill(first + row * row_stride, POISON, a.row_stride * sizeof *first);
    return a;
}

void free_rows(const device_rows *array) {
    device_free(array->allocation);
}

static void copy_either_way(void *device, void *host, size_t bytes, bool upward) {
    device_copy(upward ? device : host, upward ? host : device, bytes);
}

static void transfer(const device_rows *a, void *image, bool upward) {
    if (a->allocation) copy_either_way(a->allocation, image, a->image_bytes, upward);
    for (int row = 0; !a->allocation && row < a->rows; row++)
        copy_either_way((float *)a->view.data + row * a->view.row_stride,
                        (float *)image + row * a->row_stride, a->row_stride * sizeof(float),
                        upward);
}

static void *new_image(const device_rows *a) {
    return memset(must_allocate(a->image_bytes, 1), POISON, a->image_bytes);
}

static void *head_in(const device_rows *a, void *image, int row, int head) {
    int64_t index = a->offset + row * a->row_stride + head * a->head_stride;
    return (char *)image + index * element_bytes(a->view.type);
}

void write_rows(const device_rows *array, const float *host, int stride, const int *map) {
    gdn_type type = array->view.type;
    void *image = new_image(array);
#pragma omp parallel for if (array->image_bytes > PARALLEL_BYTES)
    for (int row = 0; row < array->rows; row++)
        for (int head = 0; head < array->heads; head++) {
            const float *from = host + (size_t)map[row] * stride + (size_t)head * array->width;
            uint16_t *to = head_in(array, image, row, head);
            if (type == GDN_F32) memcpy(to, from, array->width * sizeof *from);
            for (int i = 0; type != GDN_F32 && i < array->width; i++) to[i] = narrow(type, from[i]);
        }
    transfer(array, image, true);
    free(image);
}

bool read_rows(const device_rows *array, float *host, int stride, const int *map) {
    gdn_type type = array->view.type;
    void *image = new_image(array);
    transfer(array, image, false);
#pragma omp parallel for if (array->image_bytes > PARALLEL_BYTES)
    for (int row = 0; row < array->rows; row++)
        for (int head = 0; head < array->heads; head++) {
            float *to = host + (size_t)map[row] * stride + (size_t)head * array->width;
            uint16_t *from = head_in(array, image, row, head);
            if (type == GDN_F32) memcpy(to, from, array->width * sizeof *to);
            for (int i = 0; type != GDN_F32 && i < array->width; i++) to[i] = widen(type, from[i]);
            memset(from, POISON, array->width * element_bytes(type));
        }
    bool clean = is_poison(image, array->image_bytes);
    free(image);
    return clean;
}
