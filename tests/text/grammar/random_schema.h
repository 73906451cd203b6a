#ifndef TESTS_TEXT_GRAMMAR_RANDOM_SCHEMA_H
#define TESTS_TEXT_GRAMMAR_RANDOM_SCHEMA_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* A schema, and a value that satisfies it with its properties in the schema's order. */
typedef struct {
    json_t *schema, *value;
} sample;

sample random_sample(uint64_t *seed, bool is_object);

#endif
