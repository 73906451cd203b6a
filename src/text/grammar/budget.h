/* What compiling may still spend, in steps of a few nanoseconds or bytes that are kept. Each loop
 * that a schema can multiply pays into it, so no schema takes long or needs much memory. */
#ifndef SL_TEXT_GRAMMAR_BUDGET_H
#define SL_TEXT_GRAMMAR_BUDGET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SL_FULL_BUDGET = 1 << 25 };

typedef struct {
    int64_t left;
    bool out_of_memory;
} sl_budget;

static inline bool sl_budget_holds(const sl_budget *budget) {
    return budget->left >= 0 && !budget->out_of_memory;
}

static inline bool sl_spend(sl_budget *budget, size_t steps) {
    budget->left -= (int64_t)steps;
    return sl_budget_holds(budget);
}

#endif
