#include "topics.h"

const check argument_checks[] = {{0}};
