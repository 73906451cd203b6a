/* Arithmetic on sizes and counts. */
#ifndef SL_BASE_SIZES_H
#define SL_BASE_SIZES_H

#define SL_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define SL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define SL_MAX(a, b) ((a) > (b) ? (a) : (b))
#define SL_DIVIDE_UP(n, unit) (((n) + (unit)-1) / (unit))
#define SL_ROUND_UP(n, unit) (SL_DIVIDE_UP(n, unit) * (unit))

#define SL_MIB (1024.0 * 1024.0)
#define SL_GIB (1024.0 * SL_MIB)

#endif
