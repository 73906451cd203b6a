/* A tiny hybrid in both formats: a GDN layer and then an attention layer. Its sizes all differ, and
 * each tensor is filled with a number of its own, so that any mix-up shows. */
#ifndef TESTS_MODEL_TINY_H
#define TESTS_MODEL_TINY_H

#include "model/describe.h"
#include "weights/drafts.h"
#include "weights/file.h"

/* The model as a test wants it changed (see `revise`), and what must then go wrong. */
typedef struct {
    const char *settings, *tensors;
    sluice_status status;
    const char *words;
} variant;

typedef struct {
    sl_source *source;
    sl_weights weights;
} described;

/* Sets each of `members`, which it releases, in `object` under a longer name. A null removes. */
void add_prefixed(json_t *object, const char *prefix, json_t *members);

/* An architecture with experts has 3 of width 64, and uses 2. */
json_t *tiny_gguf_keys(const char *architecture);
json_t *tiny_config(const char *changes);
void save_folder(json_t *config, json_t *weights);

/* Both layers of a qwen3 are attention, and its queries have no gates. */
json_t *tiny_gguf_tensors(bool hybrid);
json_t *tiny_folder_tensors(bool hybrid, const char *root);
/* Adds the tensors of one more attention layer, such as a drafter's. */
void tiny_add_attention(json_t *all, const char *prefix, bool hybrid, bool folder);

/* Checks the shape and each tensor's role. `norm_offset` was added to the zero-centred norms. */
void assert_tiny(const sl_weights *weights, bool hybrid, float norm_offset);
void assert_tiny_layer(const sl_layer_weights *layer, bool hybrid, float norm_offset);
/* Checks that the layers have the matrices that the shape promises. */
void assert_layers_fit(const sl_layer_weights *layers, const sl_shape *shape);
/* The stack is one F32 matrix, which its first value tells from the others. */
void assert_filled(const sl_stack *stack, float fill, int rows, int columns);
void assert_no_drafter(const sl_weights *weights);

described described_at(const char *path);
void release(described *model);
void assert_describe_fails(const char *path, const variant *expected);
void save_file(const sl_file *file);
/* A file_reader. Whatever it accepts must have the matrices that its shape promises. */
sluice_status save_and_describe(const sl_file *file, sluice_error *error);

#endif
