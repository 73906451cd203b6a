#include "backend/expert_reference.h"

#include "backend/plain.h"

reference_row *expert_reference(const sl_weights *weights, const int32_t *tokens,
                                const result *chosen, int rows) {
    const sl_shape *shape = &weights->shape;
    reference_row *out = must_allocate((size_t)rows, sizeof *out);
    plain_rows x = plain_embed(&weights->embedding, tokens, rows);
    for (int layer = 0; layer < weights->layer_count; layer++) {
        plain_rows scores =
            plain_use_experts(shape, &weights->layers[layer], x, chosen->experts[layer],
                              sizeof *chosen / sizeof(int32_t));
        for (int row = 0; row < rows; row++)
            memcpy(out[row].scores[layer], plain_row(scores, row),
                   (size_t)scores.width * sizeof(double));
        free(scores.values);
    }
    plain_rows logits =
        plain_project(shape, weights->final_norm, &weights->embedding, x); /* tied */
    for (int row = 0; row < rows; row++)
        memcpy(out[row].logits, plain_row(logits, row), sizeof out->logits);
    free(logits.values);
    free(x.values);
    return out;
}
