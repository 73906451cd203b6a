/* The attention stage: norms and rope, appending to the pages, and dealing queries to threads. */
#include "backend/cpu/state.h"

static int position_of(const sl_cpu *cpu, int row) {
    return cpu->runs[row]->position + row - cpu->runs[row]->first_row;
}

/* Angles are rounded as transformers rounds them, which matters at large positions. */
void sl_cpu_set_rotations(sl_cpu *cpu) {
    for (int n = 0; n < cpu->shape.attention.rotary_width / 2; n++) {
        float frequency = sl_rope_frequency(&cpu->shape, n);
        for (int row = 0; row < cpu->pass->rows; row++) {
            float angle = (float)position_of(cpu, row) * frequency;
            cpu->rotations[row].cos[n] = cosf(angle);
            cpu->rotations[row].sin[n] = sinf(angle);
        }
    }
}

static void normalize_and_rotate(const sl_cpu *cpu, const sl_vector *norm, int row, float *head) {
    const sl_shape *shape = &cpu->shape;
    cpu->team.kernels->normalize(head, sl_values_of(norm), shape->attention.width,
                                 shape->norm_epsilon, head);
    const sl_rotation *turn = &cpu->rotations[row];
    int pairs = shape->attention.rotary_width / 2;
    for (int n = 0; n < pairs; n++) {
        float x = head[n], y = head[n + pairs];
        head[n] = x * turn->cos[n] - y * turn->sin[n];
        head[n + pairs] = x * turn->sin[n] + y * turn->cos[n];
    }
}

static float *projected_row(const sl_cpu *cpu, int row) {
    return cpu->projected + (size_t)row * sl_attention_projected(&cpu->shape);
}

static float *query_of(const sl_cpu *cpu, int row, int head) {
    size_t stride = sl_attention_queries(&cpu->shape) / cpu->shape.attention.heads;
    return projected_row(cpu, row) + head * stride;
}

/* The KV head in page 0. */
static char *cache_of(const sl_cpu *cpu, const sl_attention_layer *layer, int kv_head) {
    size_t index = (size_t)layer->index * cpu->shape.attention.kv_heads + kv_head;
    return cpu->pages + index * sl_head_bytes(cpu);
}

static int group_size(const sl_shape *shape) {
    return shape->attention.heads / shape->attention.kv_heads;
}

/* Stores a row's key and value for one KV head, and readies the queries that read that head. */
static void prepare(const sl_cpu *cpu, const sl_attention_layer *layer, int kv_head, int row) {
    const sl_shape *shape = &cpu->shape;
    int width = shape->attention.width, position = position_of(cpu, row);
    for (int i = 0; i < group_size(shape); i++)
        normalize_and_rotate(cpu, layer->q_norm, row,
                             query_of(cpu, row, kv_head * group_size(shape) + i));
    float *key = projected_row(cpu, row) + sl_attention_queries(shape) + (size_t)kv_head * width;
    normalize_and_rotate(cpu, layer->k_norm, row, key);
    size_t page = cpu->runs[row]->pages[position / SL_PAGE_TOKENS];
    void *head = cache_of(cpu, layer, kv_head) + page * sl_page_bytes(cpu);
    cpu->team.kernels->append(cpu->limits.kv, head, position % SL_PAGE_TOKENS, key,
                              key + sl_attention_keys(shape), width);
}

/* Attends with some of a KV head's queries, which are numbered by row and then by head. Those of
 * one run go through its pages together. */
static void attend_range(const sl_cpu *cpu, const sl_attention_layer *layer, int kv_head, int first,
                         int end) {
    const sl_shape *shape = &cpu->shape;
    int group = group_size(shape), width = shape->attention.width;
    sl_queries queries = {.type = cpu->limits.kv,
                          .width = width,
                          .cache = cache_of(cpu, layer, kv_head),
                          .page_bytes = sl_page_bytes(cpu)};
    for (int i = first; i < end; i++) {
        int row = i / group, head = kv_head * group + i % group;
        const float *values = query_of(cpu, row, head);
        queries.query[queries.count++] = (sl_query){
            .position = position_of(cpu, row),
            .values = values,
            .gate = shape->attention.gated ? values + width : NULL,
            .out = cpu->input.values + ((size_t)row * shape->attention.heads + head) * width};
        if (i + 1 < end && cpu->runs[(i + 1) / group] == cpu->runs[row]) continue;
        queries.pages = cpu->runs[row]->pages;
        cpu->team.kernels->attend(&queries);
        queries.count = 0;
    }
}

void sl_cpu_attend(sl_backend *backend, const sl_attention_layer *layer) {
    const sl_cpu *cpu = sl_cpu_of(backend);
    int kv_heads = cpu->shape.attention.kv_heads, rows = cpu->pass->rows;
    int queries = rows * group_size(&cpu->shape);
    /* Queries that go together share their reads, but no thread should be left without any. */
    int share = SL_MIN(SL_ATTENTION_QUERIES, SL_DIVIDE_UP(queries * kv_heads, cpu->team.threads));
#pragma omp parallel num_threads(cpu->team.threads)
    {
#pragma omp for collapse(2)
        for (int kv_head = 0; kv_head < kv_heads; kv_head++)
            for (int row = 0; row < rows; row++) prepare(cpu, layer, kv_head, row);
#pragma omp for collapse(2) schedule(dynamic) nowait
        for (int kv_head = 0; kv_head < kv_heads; kv_head++)
            for (int first = 0; first < queries; first += share)
                attend_range(cpu, layer, kv_head, first, SL_MIN(first + share, queries));
    }
}
