#include "backend/plain.h"

#include "support/check.h"

plain_rows new_rows(int count, int width) {
    return (plain_rows){count, width, must_allocate((size_t)count * (size_t)width, sizeof(double))};
}

static void decode_row(const sl_tensor *tensor, int row, float *values) {
    size_t at = (size_t)row * sl_row_bytes(tensor->type, (size_t)tensor->columns);
    sl_decode_values(tensor->type, (const char *)tensor->data + at, (size_t)tensor->columns,
                     values);
}

plain_rows plain_embed(const sl_stack *table, const int32_t *tokens, int count) {
    plain_rows x = new_rows(count, table->parts[0].columns);
    float *values = must_allocate((size_t)x.width, sizeof *values);
    for (int row = 0; row < count; row++) {
        decode_row(table->parts, tokens[row], values);
        for (int i = 0; i < x.width; i++) plain_row(x, row)[i] = values[i];
    }
    free(values);
    return x;
}

void plain_normalize(const sl_shape *shape, const float *norm, double *values, int width) {
    double squares = 0;
    for (int i = 0; i < width; i++) squares += values[i] * values[i];
    double scale = 1 / sqrt(squares / width + shape->norm_epsilon);
    for (int i = 0; i < width; i++) values[i] *= scale * norm[i];
}

static plain_rows copy_of(plain_rows rows) {
    plain_rows copy = new_rows(rows.count, rows.width);
    memcpy(copy.values, rows.values, (size_t)rows.count * (size_t)rows.width * sizeof(double));
    return copy;
}

static double dot(const float *weights, const double *values, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += weights[i] * values[i];
    return sum;
}

static plain_rows multiply(const sl_stack *matrix, plain_rows rows) {
    int outputs = 0;
    for (int i = 0; i < matrix->count; i++) outputs += matrix->parts[i].rows;
    plain_rows out = new_rows(rows.count, outputs);
    float *weights = must_allocate((size_t)rows.width, sizeof *weights);
    for (int part = 0, output = 0; part < matrix->count; part++)
        for (int i = 0; i < matrix->parts[part].rows; i++, output++) {
            decode_row(&matrix->parts[part], i, weights);
            for (int row = 0; row < rows.count; row++)
                plain_row(out, row)[output] = dot(weights, plain_row(rows, row), rows.width);
        }
    free(weights);
    return out;
}

plain_rows plain_project(const sl_shape *shape, const float *norm, const sl_stack *matrix,
                         plain_rows rows) {
    plain_rows inputs = copy_of(rows);
    for (int row = 0; norm && row < rows.count; row++)
        plain_normalize(shape, norm, plain_row(inputs, row), rows.width);
    plain_rows out = multiply(matrix, inputs);
    free(inputs.values);
    return out;
}

/* One feed-forward of a layer, and the rows as they came to the layer's stage. */
typedef struct {
    const sl_shape *shape;
    const float *norm;
    sl_stack gate_up, down;
    plain_rows inputs;
} network;

static plain_rows feed(const network *ffn, plain_rows rows) {
    plain_rows both = plain_project(ffn->shape, ffn->norm, &ffn->gate_up, rows);
    plain_rows inner = new_rows(rows.count, both.width / 2);
    for (int row = 0; row < rows.count; row++) {
        const double *gate = plain_row(both, row), *up = gate + inner.width;
        for (int i = 0; i < inner.width; i++)
            plain_row(inner, row)[i] = gate[i] * sigmoid(gate[i]) * up[i];
    }
    plain_rows out = multiply(&ffn->down, inner);
    free(inner.values);
    free(both.values);
    return out;
}

/* Rows whose share is 0 are passed over, which with many experts is nearly all of them. */
static void add_shares(const network *ffn, const double *shares, plain_rows x) {
    plain_rows some = new_rows(x.count, x.width);
    some.count = 0;
    for (int row = 0; row < x.count; row++)
        if (shares[row] != 0)
            memcpy(plain_row(some, some.count++), plain_row(ffn->inputs, row),
                   (size_t)x.width * sizeof(double));
    plain_rows out = feed(ffn, some);
    for (int row = 0, next = 0; row < x.count; next += shares[row++] != 0)
        for (int i = 0; shares[row] != 0 && i < x.width; i++)
            plain_row(x, row)[i] += shares[row] * plain_row(out, next)[i];
    free(out.values);
    free(some.values);
}

void plain_feed_forward(const sl_shape *shape, const sl_layer_weights *layer, plain_rows x) {
    plain_rows out = feed(&(network){shape, layer->ffn_norm, layer->gate_up, layer->down, x}, x);
    for (int i = 0; i < x.count * x.width; i++) x.values[i] += out.values[i];
    free(out.values);
}

/* The softmax over the chosen experts. */
static double share_of(int expert, const double *scores, const int32_t *chosen, int used) {
    double own = 0, total = 0;
    for (int i = 0; i < used; i++) {
        total += exp(scores[chosen[i]]);
        if (chosen[i] == expert) own = exp(scores[expert]);
    }
    return own / total;
}

plain_rows plain_use_experts(const sl_shape *shape, const sl_layer_weights *layer, plain_rows x,
                             const int32_t *chosen, size_t stride) {
    plain_rows scores = plain_project(shape, layer->ffn_norm, &layer->router, x);
    network ffn = {.shape = shape, .norm = layer->ffn_norm, .inputs = copy_of(x)};
    double *shares = must_allocate((size_t)x.count, sizeof *shares);
    for (int expert = 0; expert < sl_router_outputs(shape); expert++) {
        bool shared = expert == shape->experts.count;
        ffn.gate_up = shared ? layer->gate_up : sl_expert_of(&layer->expert_gate_up, expert);
        ffn.down = shared ? layer->down : sl_expert_of(&layer->expert_down, expert);
        for (int row = 0; row < x.count; row++)
            shares[row] = shared ? sigmoid(plain_row(scores, row)[expert])
                                 : share_of(expert, plain_row(scores, row), chosen + row * stride,
                                            shape->experts.used);
        add_shares(&ffn, shares, x);
    }
    free(shares);
    free(ffn.inputs.values);
    return scores;
}
