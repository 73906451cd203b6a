/* The delta rule as a memory, with libgdn on the CPU: one call stores two values under two keys,
 * and a second call, which carries on from the same state, reads the first value back. */
#include <gdn.h>
#include <stdio.h>
#include <stdlib.h>

enum { WIDTH = 4, WORKSPACE_ALIGNMENT = 256 };

static const gdn_shape shape = {.size = sizeof shape,
                                .key_heads = 1,
                                .value_heads = 1,
                                .key_width = WIDTH,
                                .value_width = WIDTH};

static gdn_status advance(const gdn_rule *rule, int rows, const gdn_pool *pool) {
    gdn_batch batch = {.size = sizeof batch, .sequences = 1, .rows = rows};
    gdn_context context = {.size = sizeof context, .device = GDN_DEVICE_CPU};
    size_t bytes = 0;
    gdn_status status = gdn_workspace_bytes(&shape, batch.sequences, rows, &context, &bytes);
    if (status != GDN_OK) return status;

    /* A real program allocates once, for its largest batch. */
    context.workspace_bytes = (bytes / WORKSPACE_ALIGNMENT + 1) * WORKSPACE_ALIGNMENT;
    context.workspace = aligned_alloc(WORKSPACE_ALIGNMENT, context.workspace_bytes);
    status = gdn_delta_rule(&shape, rule, pool, &batch, &context);
    free(context.workspace);
    return status;
}

int main(void) {
    float keys[2][WIDTH] = {{1, 0, 0, 0}, {0, 1, 0, 0}};
    float values[2][WIDTH] = {{3, 1, 4, 1}, {5, 9, 2, 6}};
    float out[2][WIDTH], state[WIDTH][WIDTH] = {{0}}, zeros[WIDTH] = {0};
    gdn_pool pool = {.size = sizeof pool, .slots = 1, .initial = *state, .final = *state};

    /* Rows are packed fp32 by default. Without g and beta, nothing decays and writes are whole. */
    gdn_rule store = {.size = sizeof store,
                      .scale = 1,
                      .q.data = keys,
                      .k.data = keys,
                      .v.data = values,
                      .out.data = out};
    gdn_rule recall = store;
    recall.k.data = recall.v.data = zeros;

    if (advance(&store, 2, &pool) != GDN_OK || advance(&recall, 1, &pool) != GDN_OK) {
        (void)fprintf(stderr, "%s\n", gdn_last_error());
        return 1;
    }
    printf("%g %g %g %g\n", out[0][0], out[0][1], out[0][2], out[0][3]);
    return 0;
}
