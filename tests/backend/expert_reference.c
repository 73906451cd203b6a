#include "backend/expert_reference.h"

typedef struct {
    int rows, columns;
    float *values;
} plain_matrix;

static plain_matrix decode(const sl_tensor *tensor) {
    size_t count = (size_t)tensor->rows * (size_t)tensor->columns;
    plain_matrix matrix = {tensor->rows, tensor->columns, must_allocate(count, sizeof(float))};
    sl_decode_values(tensor->type, tensor->data, count, matrix.values);
    return matrix;
}

static double dot(const plain_matrix *matrix, int row, const double *input) {
    const float *weights = matrix->values + (size_t)row * (size_t)matrix->columns;
    double sum = 0;
    for (int i = 0; i < matrix->columns; i++) sum += weights[i] * input[i];
    return sum;
}

static double sigmoid(double value) {
    return 1 / (1 + exp(-value));
}

/* The rows on their way through the model. */
typedef struct {
    const sl_shape *shape;
    int rows;
    double *x, *normed; /* [rows][hidden] */
    double *shares;     /* [rows]: the weight of the feed-forward being added, or 0 */
} stream;

static size_t start_of(const stream *s, int row) {
    return (size_t)row * (size_t)s->shape->hidden;
}

static void normalize(const stream *s, const float *norm) {
    int hidden = s->shape->hidden;
    for (int row = 0; row < s->rows; row++) {
        const double *x = s->x + start_of(s, row);
        double squares = 0;
        for (int i = 0; i < hidden; i++) squares += x[i] * x[i];
        double scale = 1 / sqrt(squares / hidden + s->shape->norm_epsilon);
        for (int i = 0; i < hidden; i++) s->normed[start_of(s, row) + i] = x[i] * scale * norm[i];
    }
}

static void add_feed_forward(const stream *s, sl_stack gate_up_stack, sl_stack down_stack) {
    plain_matrix gate = decode(&gate_up_stack.parts[0]), up = decode(&gate_up_stack.parts[1]);
    plain_matrix down = decode(&down_stack.parts[0]);
    double *inner = must_allocate((size_t)gate.rows, sizeof *inner);
    for (int row = 0; row < s->rows; row++) {
        if (s->shares[row] == 0) continue;
        const double *input = s->normed + start_of(s, row);
        for (int i = 0; i < gate.rows; i++) {
            double gated = dot(&gate, i, input);
            inner[i] = gated * sigmoid(gated) * dot(&up, i, input);
        }
        for (int i = 0; i < down.rows; i++)
            s->x[start_of(s, row) + i] += s->shares[row] * dot(&down, i, inner);
    }
    free(inner);
    free(down.values);
    free(up.values);
    free(gate.values);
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

static void add_layer(const stream *s, const sl_layer_weights *weights, int layer,
                      const result *chosen, reference_row *out) {
    int count = s->shape->experts.count, used = s->shape->experts.used;
    normalize(s, weights->ffn_norm);
    plain_matrix router = decode(&weights->router.parts[0]);
    for (int row = 0; row < s->rows; row++)
        for (int i = 0; i < router.rows; i++)
            out[row].scores[layer][i] = dot(&router, i, s->normed + start_of(s, row));
    free(router.values);

    for (int expert = 0; expert < count; expert++) {
        for (int row = 0; row < s->rows; row++)
            s->shares[row] =
                share_of(expert, out[row].scores[layer], chosen[row].experts[layer], used);
        add_feed_forward(s, sl_expert_of(&weights->expert_gate_up, expert),
                         sl_expert_of(&weights->expert_down, expert));
    }
    if (!s->shape->ffn) return;
    for (int row = 0; row < s->rows; row++) s->shares[row] = sigmoid(out[row].scores[layer][count]);
    add_feed_forward(s, weights->gate_up, weights->down);
}

reference_row *expert_reference(const sl_weights *weights, const int32_t *tokens,
                                const result *chosen, int rows) {
    size_t hidden = (size_t)weights->shape.hidden, values = (size_t)rows * hidden;
    stream s = {&weights->shape, rows, must_allocate(values, sizeof(double)),
                must_allocate(values, sizeof(double)), must_allocate((size_t)rows, sizeof(double))};
    reference_row *out = must_allocate((size_t)rows, sizeof *out);
    plain_matrix table = decode(&weights->embedding.parts[0]); /* tied to the head */

    for (size_t i = 0; i < values; i++)
        s.x[i] = table.values[tokens[i / hidden] * hidden + i % hidden];
    for (int layer = 0; layer < weights->layer_count; layer++)
        add_layer(&s, &weights->layers[layer], layer, chosen, out);
    normalize(&s, weights->final_norm);
    for (int row = 0; row < rows; row++)
        for (int i = 0; i < VOCABULARY; i++)
            out[row].logits[i] = dot(&table, i, s.normed + start_of(&s, row));

    free(table.values);
    free(s.shares);
    free(s.normed);
    free(s.x);
    return out;
}
