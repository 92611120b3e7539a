/* Exact conversions between floats and decimals, by fast_float and Dragonbox. Any thread. */
#ifndef TD_API_JSON_DECIMAL_H
#define TD_API_JSON_DECIMAL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* digits * 10^exponent */
typedef struct td_decimal {
    uint64_t digits;
    int exponent;
} td_decimal;

/* The value nearest to a well-formed number; infinite if it is too large. */
float td_parse_float(const char *text, const char *end);
double td_parse_double(const char *text, const char *end);

/* The shortest decimal that reads back as `value`, which is finite and above zero. */
td_decimal td_shortest_float(float value);
td_decimal td_shortest_double(double value);

#ifdef __cplusplus
}
#endif

#endif
