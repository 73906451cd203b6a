#include "engine/store/identity.h"

#include "base/simd_sets.h"
#include "base/sizes.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { HELPERS = 3 }; /* with the caller, enough to be done before the weights have loaded */

static void add_word(sl_buffer *text, const char *word) {
    sl_buffer_append_text(text, " ");
    sl_buffer_append_text(text, word);
}

static void add_number(sl_buffer *text, long long number) {
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%lld", number);
    add_word(text, digits);
}

/* Frees the text. */
static sluice_status digest_text(sl_buffer *text, sl_key *digest, sluice_error *error) {
    bool failed = text->failed;
    *digest = sl_key_of(text->data, text->size);
    sl_buffer_free(text);
    return failed ? sl_out_of_memory(error) : SLUICE_OK;
}

/* The weights */

typedef struct {
    const sl_stored_tensor *tensors;
    size_t count;
    sl_key *digests;
    atomic_size_t next;
    const atomic_bool *unwanted;
} tensor_work;

static void *digest_tensors(void *user) {
    tensor_work *work = user;
    for (size_t i; !*work->unwanted && (i = work->next++) < work->count;)
        if (work->tensors[i].decodable)
            work->digests[i] = sl_key_of(work->tensors[i].data, work->tensors[i].bytes);
    return NULL;
}

static void add_tensor(sl_buffer *text, const sl_stored_tensor *tensor, sl_key digest) {
    sl_buffer_append_text(text, tensor->name);
    add_word(text, sl_types[tensor->type].name);
    add_word(text, sl_key_in_hex(digest).text);
    sl_buffer_append_text(text, "\n");
}

sluice_status sl_digest_weights(const sl_source *source, const atomic_bool *unwanted,
                                sl_key *digest, sluice_error *error) {
    tensor_work work = {.unwanted = unwanted};
    work.tensors = sl_source_tensors(source, &work.count);
    work.digests = calloc(work.count + 1, sizeof *work.digests);
    if (!work.digests) return sl_out_of_memory(error);
    pthread_t helpers[HELPERS];
    int started = 0;
    while (started < HELPERS && pthread_create(&helpers[started], NULL, digest_tensors, &work) == 0)
        started++;
    (void)digest_tensors(&work);
    while (started) pthread_join(helpers[--started], NULL);

    sl_buffer text = {0};
    for (size_t i = 0; i < work.count; i++)
        if (work.tensors[i].decodable) add_tensor(&text, &work.tensors[i], work.digests[i]);
    free(work.digests);
    return digest_text(&text, digest, error);
}

/* The rest */

static void add_numbers(sl_buffer *text, const char *name, const long long *numbers, size_t count) {
    add_word(text, name);
    for (size_t i = 0; i < count; i++) add_number(text, numbers[i]);
}

#define ADD_NUMBERS(text, name, ...)                                                               \
    add_numbers(text, name, (long long[]){__VA_ARGS__}, SL_COUNT(((long long[]){__VA_ARGS__})))

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static void add_attention(sl_buffer *text, const sl_attention_shape *attention) {
    ADD_NUMBERS(text, "attention", attention->heads, attention->kv_heads, attention->width,
                attention->rotary_width, bits_of(attention->rope_base));
}

/* Two files with the same tensors can differ in these. */
static void add_shape(sl_buffer *text, const sl_shape *shape) {
    ADD_NUMBERS(text, "layers", shape->gdn_layers, shape->attention_layers);
    ADD_NUMBERS(text, "epsilon", bits_of(shape->norm_epsilon));
    add_attention(text, &shape->attention);
    ADD_NUMBERS(text, "gdn", shape->gdn.key_heads, shape->gdn.value_heads, shape->gdn.key_width,
                shape->gdn.value_width, shape->gdn.pairing == GDN_PAIRING_TILED);
    ADD_NUMBERS(text, "experts", shape->experts.used);
}

static void add_drafter(sl_buffer *text, const sl_weights *weights, sl_key dflash) {
    const sl_shape *shape = &weights->shape;
    if (shape->drafter.kind == SL_MTP) add_word(text, "mtp");
    if (shape->drafter.kind != SL_DFLASH) return;
    add_word(text, "dflash");
    add_word(text, sl_key_in_hex(dflash).text);
    add_attention(text, &shape->drafter.attention);
    add_word(text, "taps");
    for (int i = 0; i < shape->drafter.features; i++) add_number(text, weights->drafter.taps[i]);
}

/* Each set of CPU kernels has a layout of its own, and each kind of card its order of sums. */
static void add_device(sl_buffer *text, const sl_target *target) {
    const sl_device *device = &target->device;
    add_word(text, target->ops->name);
    if (target->ops == &sl_cpu_backend) {
        add_word(text, device->simd ? device->simd : sl_simd_name(sl_simd_best()));
    } else {
        add_word(text, target->info.name);
        if (device->deterministic) add_word(text, "deterministic");
    }
    add_word(text, sl_gdn_kernel_name(device->gdn.kernel));
    if (device->gdn.unfused) add_word(text, "unfused");
}

sluice_status sl_identity_of(const sluice_engine *engine, const sl_digests *digests,
                             sl_key *identity, sluice_error *error) {
    const sl_weights *weights = &engine->checkpoint.weights;
    sl_buffer text = {0};
    sl_buffer_append_text(&text, sl_key_in_hex(digests->model).text);
    add_shape(&text, &weights->shape);
    add_drafter(&text, weights, digests->dflash);
    ADD_NUMBERS(&text, "kv", sl_kv_bits(engine->plan.limits.kv));
    add_device(&text, &engine->target);
    return digest_text(&text, identity, error);
}
