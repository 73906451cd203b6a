/* The CPU back end's table, and all that happens outside a pass: planning, memory and loading. */
#include "backend/cpu/host.h"
#include "backend/cpu/state.h"

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    PASS_ROWS = 512, /* so that each of hundreds of experts still meets several rows */
    MAX_THREADS = 1024
};

static sluice_status choose_set(const sl_device *device, sl_simd_set *set, sluice_error *error) {
    *set = sl_simd_best();
    if (!device->simd) return SLUICE_OK;
    for (sl_simd_set named = 0; named < SL_SIMD_SET_COUNT; named++) {
        if (strcmp(device->simd, sl_simd_name(named)) != 0) continue;
        if (!sl_simd_supported(named))
            return sl_fail(error, SLUICE_ERR_UNSUPPORTED, "this CPU cannot run the %s kernels",
                           device->simd);
        *set = named;
        return SLUICE_OK;
    }
    return sl_fail(error, SLUICE_ERR_ARGUMENT,
                   "there are no CPU kernels called '%s'; the sets are portable, avx2 and avx512",
                   device->simd);
}

static int thread_count(const sl_device *device) {
    if (device->threads) return device->threads;
    int cores = sl_host_cores("");
    return SL_MIN(cores, omp_get_max_threads());
}

static sluice_status choose_team(const sl_device *device, sl_cpu_team *team, sluice_error *error) {
    if (device->threads < 0 || device->threads > MAX_THREADS)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "the CPU can run 1 to %d threads, not %d",
                       MAX_THREADS, device->threads);
    sl_simd_set set;
    SL_TRY(choose_set(device, &set, error));
    *team = (sl_cpu_team){.kernels = sl_kernels_of(set), .threads = thread_count(device)};
    return SLUICE_OK;
}

static sluice_status probe(const sl_device *device, sl_device_info *info, sluice_error *error) {
    sl_cpu_team team;
    SL_TRY(choose_team(device, &team, error));
    sl_host_info("", info);
    return SLUICE_OK;
}

static sluice_status check_shape(const sl_device *device, const sl_shape *shape,
                                 sluice_error *error) {
    int widest = SL_MAX(SL_MAX(shape->attention.width, shape->drafter.attention.width),
                        SL_MAX(shape->gdn.key_width, shape->gdn.value_width));
    if (widest > SL_MAX_HEAD_WIDTH)
        return sl_fail(error, SLUICE_ERR_UNSUPPORTED, "heads are %d wide; the CPU takes up to %d",
                       widest, SL_MAX_HEAD_WIDTH);
    return sl_mixer_check(shape, GDN_DEVICE_CPU, device->gdn, error);
}

static void describe(const sl_device *device, const sl_shape *shape, sl_kernel_choice *choice) {
    sl_simd_set set;
    (void)choose_set(device, &set, NULL); /* `probe` reports a bad name */
    char common[sizeof choice->decode / 2];
    (void)snprintf(common, sizeof common, "%spaged attention, threads: %d",
                   sl_mixer_describe(shape, GDN_DEVICE_CPU, device->gdn, SL_PROMPT).text,
                   thread_count(device));
    (void)snprintf(choice->decode, sizeof choice->decode, "%s mat-vec, %s", sl_simd_name(set),
                   common);
    (void)snprintf(choice->prefill, sizeof choice->prefill, "%s blocked products, %s",
                   sl_simd_name(set), common);
}

static sl_cpu without_memory(const sl_device *device, const sl_shape *shape,
                             const sl_limits *limits) {
    return (sl_cpu){.base.ops = &sl_cpu_backend,
                    .shape = *shape,
                    .drafter = sl_drafter_shape(shape),
                    .limits = *limits,
                    .gdn = device->gdn};
}

static void plan(const sl_device *device, const sl_shape *shape, const sl_limits *limits,
                 sl_memory *memory) {
    sl_cpu cpu = without_memory(device, shape, limits);
    sl_cpu_lay_out(&cpu);
    memory->state = cpu.state.used;
    memory->kv = cpu.kv.used;
    memory->scratch = cpu.scratch.used;
}

/* `embed` reads the file, so a mere table needs no tiles. */
static size_t matrix_bytes(const sl_stack *stack) {
    return sl_whole_lines(sizeof(sl_matrix)) + (stack->table_only ? 0 : sl_tiled_bytes(stack));
}

static size_t vector_bytes(int count) {
    return sl_whole_lines(count * sizeof(float));
}

static sluice_status map(sl_mapping *mapping, size_t bytes, const char *purpose,
                         sluice_error *error) {
    size_t size = SL_MAX(bytes, 1);
    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return sl_fail(error, SLUICE_ERR_MEMORY, "out of memory: cannot reserve %.0f MiB for %s",
                       ceil((double)bytes / SL_MIB), purpose);
    (void)madvise(base, size, MADV_HUGEPAGE); /* a pass would overrun the TLB with small pages */
    *mapping = (sl_mapping){.base = base, .size = size};
    return SLUICE_OK;
}

static sluice_status map_all(sl_cpu *cpu, sl_memory memory, sluice_error *error) {
    SL_TRY(map(&cpu->weights, memory.weights, "the weights", error));
    SL_TRY(map(&cpu->state, memory.state, "the sequences' state", error));
    SL_TRY(map(&cpu->kv, memory.kv, "the KV cache", error));
    SL_TRY(map(&cpu->scratch, memory.scratch, "scratch space", error));
    sl_cpu_lay_out(cpu);
    return SLUICE_OK;
}

static void destroy(sl_backend *backend) {
    sl_cpu *cpu = sl_cpu_of(backend);
    if (!cpu) return;
    const sl_mapping mappings[] = {cpu->weights, cpu->state, cpu->kv, cpu->scratch};
    for (size_t i = 0; i < SL_COUNT(mappings); i++)
        if (mappings[i].base) (void)munmap(mappings[i].base, mappings[i].size);
    free(cpu);
}

static sluice_status create(const sl_device *device, const sl_shape *shape, const sl_limits *limits,
                            size_t weight_bytes, sl_backend **backend, sluice_error *error) {
    *backend = NULL;
    sl_cpu_team team;
    SL_TRY(choose_team(device, &team, error));
    team.terms = sl_activation_terms(shape);
    sl_cpu *cpu = malloc(sizeof *cpu);
    if (!cpu) return sl_out_of_memory(error);
    *cpu = without_memory(device, shape, limits);
    cpu->team = team;
    sl_memory memory = {.weights = weight_bytes};
    plan(device, shape, limits, &memory);
    sluice_status status = map_all(cpu, memory, error);
    if (status == SLUICE_OK)
        *backend = &cpu->base;
    else
        destroy(&cpu->base);
    return status;
}

static sluice_status take_weights(sl_cpu *cpu, size_t bytes, char **memory, sluice_error *error) {
    if (bytes > cpu->weights.size - cpu->weights.used)
        return sl_fail(error, SLUICE_ERR_MEMORY,
                       "the weights exceed the %zu bytes planned for them", cpu->weights.size);
    *memory = cpu->weights.base + cpu->weights.used;
    cpu->weights.used += bytes;
    return SLUICE_OK;
}

static sluice_status load_matrix(sl_backend *backend, const sl_stack *stack,
                                 const sl_matrix **matrix, sluice_error *error) {
    sl_cpu *cpu = sl_cpu_of(backend);
    char *memory;
    SL_TRY(take_weights(cpu, matrix_bytes(stack), &memory, error));
    sl_matrix *loaded = (void *)memory;
    loaded->tiled = stack->table_only
                        ? (sl_cpu_matrix){.stack = *stack}
                        : sl_tile(&cpu->team, stack, memory + sl_whole_lines(sizeof *loaded));
    *matrix = loaded;
    return SLUICE_OK;
}

static sluice_status load_vector(sl_backend *backend, const float *values, int count,
                                 const sl_vector **vector, sluice_error *error) {
    char *memory;
    SL_TRY(take_weights(sl_cpu_of(backend), vector_bytes(count), &memory, error));
    *vector = memcpy(memory, values, count * sizeof(float));
    return SLUICE_OK;
}

static sluice_status set_seen(sl_backend *backend, int slot, const uint32_t *seen,
                              sluice_error *error) {
    (void)error;
    sl_cpu *cpu = sl_cpu_of(backend);
    size_t tokens = cpu->shape.tokens;
    memcpy(cpu->seen + slot * tokens, seen, tokens * sizeof *seen);
    return SLUICE_OK;
}

static int launches(const sl_backend *backend) {
    (void)backend;
    return 0;
}

const sl_backend_ops sl_cpu_backend = {
    .name = "cpu",
    .pass_rows = PASS_ROWS,
    .probe = probe,
    .check_shape = check_shape,
    .matrix_bytes = matrix_bytes,
    .vector_bytes = vector_bytes,
    .plan = plan,
    .describe = describe,
    .create = create,
    .destroy = destroy,
    .load_matrix = load_matrix,
    .load_vector = load_vector,
    .begin = sl_cpu_begin,
    .embed = sl_cpu_embed,
    .project = sl_cpu_project,
    .gdn_mix = sl_cpu_gdn_mix,
    .attend = sl_cpu_attend,
    .add_mixed = sl_cpu_add_mixed,
    .feed_forward = sl_cpu_feed_forward,
    .use_experts = sl_cpu_use_experts,
    .head = sl_cpu_head,
    .tap = sl_cpu_tap,
    .pair = sl_cpu_pair,
    .carry = sl_cpu_carry,
    .fuse = sl_cpu_fuse,
    .append = sl_cpu_append,
    .finish = sl_cpu_finish,
    .read_logits = sl_cpu_read_logits,
    .read_routing = sl_cpu_read_routing,
    .settle = sl_cpu_settle,
    .restore = sl_cpu_restore,
    .part_bytes = sl_cpu_part_bytes,
    .export_part = sl_cpu_export_part,
    .import_part = sl_cpu_import_part,
    .set_seen = set_seen,
    .launches = launches,
};
