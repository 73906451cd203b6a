/* Choosing each row's experts, and lining the choices up so that an expert's rows are adjacent. */
#ifndef SL_BACKEND_CPU_ROUTING_H
#define SL_BACKEND_CPU_ROUTING_H

#include "backend/cpu/matrix.h"

/* How a row weighs the outputs of its experts. */
typedef struct {
    float routed[SL_MAX_USED_EXPERTS], shared;
} sl_mixture;

/* Takes a row of the router's outputs, and writes its experts, best first. */
sl_mixture sl_choose_experts(const sl_shape *shape, const float *scores, int32_t *experts);

/* A bound on what sl_line_up returns. */
static inline size_t sl_most_groups(const sl_shape *shape, size_t choices) {
    return shape->experts.count + choices / SL_PRODUCT_ROWS;
}

/* Gives each choice its place in a line that is in order of expert, cuts the line into groups, and
 * returns how many. */
int sl_line_up(const sl_shape *shape, const int32_t *experts, int choices, int *places,
               sl_row_group *groups);

#endif
