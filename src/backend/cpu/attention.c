/* The attention stage: norms and rope, appending to the pages, and dealing queries to threads. */
#include "backend/cpu/state.h"

/* One layer's work on the pass, in the model or in its drafter. */
typedef struct {
    const sl_cpu *cpu;
    const sl_attention_layer *layer;
    const sl_shape *shape;
    const sl_rotation *rotations;
    char *cache; /* the layer's first KV head in page 0 */
    int queries; /* values that come before the keys in a projected row */
} layer_work;

static layer_work work_of(const sl_cpu *cpu, const sl_attention_layer *layer) {
    bool drafter = layer->of_drafter;
    const sl_shape *shape = drafter ? &cpu->drafter : &cpu->shape;
    size_t earlier_heads = (size_t)layer->index * shape->attention.kv_heads;
    char *layers = cpu->pages + (drafter ? sl_share_of_page(cpu, &cpu->shape) : 0);
    return (layer_work){.cpu = cpu,
                        .layer = layer,
                        .shape = shape,
                        .rotations = drafter ? cpu->drafter_rotations : cpu->rotations,
                        .cache = layers + earlier_heads * sl_head_bytes(cpu, shape)};
}

/* Angles are rounded as transformers rounds them, which matters at large positions. */
static void set_rotations(const sl_cpu *cpu, const sl_shape *shape, sl_rotation *rotations) {
    for (int n = 0; n < shape->attention.rotary_width / 2; n++) {
        float frequency = sl_rope_frequency(shape, n);
        for (int row = 0; row < cpu->pass->rows; row++) {
            float angle = (float)sl_position_of(cpu, row) * frequency;
            rotations[row].cos[n] = cosf(angle);
            rotations[row].sin[n] = sinf(angle);
        }
    }
}

void sl_cpu_set_rotations(sl_cpu *cpu) {
    set_rotations(cpu, &cpu->shape, cpu->rotations);
    set_rotations(cpu, &cpu->drafter, cpu->drafter_rotations);
}

static void normalize_and_rotate(const layer_work *work, const sl_vector *norm, int row,
                                 float *head) {
    const sl_shape *shape = work->shape;
    work->cpu->team.kernels->normalize(head, sl_values_of(norm), shape->attention.width,
                                       shape->norm_epsilon, head);
    const sl_rotation *turn = &work->rotations[row];
    int pairs = shape->attention.rotary_width / 2;
    for (int n = 0; n < pairs; n++) {
        float x = head[n], y = head[n + pairs];
        head[n] = x * turn->cos[n] - y * turn->sin[n];
        head[n + pairs] = x * turn->sin[n] + y * turn->cos[n];
    }
}

static float *projected_row(const layer_work *work, size_t row) {
    return work->cpu->projected + row * (work->queries + 2 * sl_attention_keys(work->shape));
}

static float *query_of(const layer_work *work, int row, int head) {
    size_t stride = work->queries / work->shape->attention.heads;
    return projected_row(work, row) + head * stride;
}

/* The KV head in page 0. */
static char *cache_of(const layer_work *work, int kv_head) {
    return work->cache + kv_head * sl_head_bytes(work->cpu, work->shape);
}

static int group_size(const sl_shape *shape) {
    return shape->attention.heads / shape->attention.kv_heads;
}

/* Caches a row's key and value for one KV head. */
static void store(const layer_work *work, int kv_head, int row) {
    const sl_cpu *cpu = work->cpu;
    int width = work->shape->attention.width, position = sl_position_of(cpu, row);
    float *key = projected_row(work, row) + work->queries + (size_t)kv_head * width;
    normalize_and_rotate(work, work->layer->k_norm, row, key);
    size_t page = cpu->runs[row]->pages[position / SL_PAGE_TOKENS];
    void *head = cache_of(work, kv_head) + page * sl_page_bytes(cpu);
    cpu->team.kernels->append(cpu->limits.kv, head, position % SL_PAGE_TOKENS, key,
                              key + sl_attention_keys(work->shape), width);
}

/* Every thread of a parallel region calls it, and waits for the others. */
static void share_storing(const layer_work *work) {
#pragma omp for collapse(2)
    for (int kv_head = 0; kv_head < work->shape->attention.kv_heads; kv_head++)
        for (int row = 0; row < work->cpu->pass->rows; row++) store(work, kv_head, row);
}

/* Norms and rotates a query where it lies, and says which positions it sees. */
static sl_query ready_query(const layer_work *work, int row, int head) {
    const sl_cpu *cpu = work->cpu;
    const sl_attention_shape *shape = &work->shape->attention;
    const sl_run *run = cpu->runs[row];
    int position = sl_position_of(cpu, row), window = work->layer->window;
    float *values = query_of(work, row, head);
    normalize_and_rotate(work, work->layer->q_norm, row, values);
    return (sl_query){.first = window ? SL_MAX(0, position - window + 1) : 0,
                      .last = work->layer->looks_ahead ? run->position + run->rows - 1 : position,
                      .values = values,
                      .gate = shape->gated ? values + shape->width : NULL,
                      .out =
                          cpu->input.values + ((size_t)row * shape->heads + head) * shape->width};
}

/* Attends with some of a KV head's queries, which are numbered by row and then by head. Those of
 * one run go through its pages together. */
static void attend_range(const layer_work *work, int kv_head, int first, int end) {
    const sl_cpu *cpu = work->cpu;
    int group = group_size(work->shape);
    sl_queries queries = {.type = cpu->limits.kv,
                          .width = work->shape->attention.width,
                          .cache = cache_of(work, kv_head),
                          .page_bytes = sl_page_bytes(cpu)};
    for (int i = first; i < end; i++) {
        int row = i / group;
        queries.query[queries.count++] = ready_query(work, row, kv_head * group + i % group);
        if (i + 1 < end && cpu->runs[(i + 1) / group] == cpu->runs[row]) continue;
        queries.pages = cpu->runs[row]->pages;
        cpu->team.kernels->attend(&queries);
        queries.count = 0;
    }
}

void sl_cpu_attend(sl_backend *backend, const sl_attention_layer *layer) {
    const sl_cpu *cpu = sl_cpu_of(backend);
    layer_work work = work_of(cpu, layer);
    work.queries = sl_attention_queries(work.shape);
    int kv_heads = work.shape->attention.kv_heads;
    int queries = cpu->pass->rows * group_size(work.shape);
    /* Queries that go together share their reads, but no thread should be left without any. */
    int share = SL_MIN(SL_ATTENTION_QUERIES, SL_DIVIDE_UP(queries * kv_heads, cpu->team.threads));
#pragma omp parallel num_threads(cpu->team.threads)
    {
        share_storing(&work);
#pragma omp for collapse(2) schedule(dynamic) nowait
        for (int kv_head = 0; kv_head < kv_heads; kv_head++)
            for (int first = 0; first < queries; first += share)
                attend_range(&work, kv_head, first, SL_MIN(first + share, queries));
    }
}

void sl_cpu_append(sl_backend *backend, const sl_attention_layer *layer) {
    const sl_cpu *cpu = sl_cpu_of(backend);
    layer_work work = work_of(cpu, layer);
#pragma omp parallel num_threads(sl_row_threads(cpu, cpu->pass->rows))
    share_storing(&work);
}
