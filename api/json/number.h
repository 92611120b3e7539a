/* Scanners for one JSON number, inlined into the loops that read tensors. Each returns the end of
 * the number, or NULL if there is none or it is outside the type. They rely on a delimiter after
 * the number, and read up to eight bytes past it. */
#ifndef TD_API_JSON_NUMBER_H
#define TD_API_JSON_NUMBER_H

#include <float.h>
#include <math.h>

#include "api/json/decimal.h"
#include "base/text.h"

#define TD_SCANNER static inline __attribute__((always_inline))

/* These two take eight bytes of text, less '0' each, with the first in the lowest. */
TD_SCANNER uint64_t td_mark_non_digits(uint64_t word) {
    return ((word + 0x7676767676767676) | word) & 0x8080808080808080;
}

TD_SCANNER uint64_t td_join_digits(uint64_t word) {
    word = (word * (1 + (10 << 8)) >> 8) & 0x00ff00ff00ff00ff;
    word = (word * (1 + (100 << 16)) >> 16) & 0x0000ffff0000ffff;
    return word * (1 + (10000ull << 32)) >> 32;
}

/* Appends a run of digits to `*value`, which wraps after 19 of them. Eight bytes are taken at a
 * time, so that the length of a number costs no mispredicted branch. */
TD_SCANNER const char *td_scan_digits(const char *at, uint64_t *value) {
    static const uint32_t powers[] = {1,      10,      100,      1000,     10000,
                                      100000, 1000000, 10000000, 100000000};
    for (;;) {
        uint64_t word;
        memcpy(&word, at, sizeof word);
        word ^= 0x3030303030303030;
        uint64_t others = td_mark_non_digits(word);
        int count = others ? __builtin_ctzll(others) / 8 : 8;
        word = word << (32 - 4 * count) << (32 - 4 * count);
        *value = *value * powers[count] + td_join_digits(word);
        at += count;
        if (others)
            return at;
    }
}

/* The digits before any point: some, and no needless zero. */
TD_SCANNER const char *td_scan_whole_part(const char *at, uint64_t *value) {
    *value = 0;
    const char *end = td_scan_digits(at, value);
    return (end == at) | ((*at == '0') & (end > at + 1)) ? NULL : end;
}

/* `*fits` is false if the digits or the exponent were too long for `*decimal`. */
TD_SCANNER const char *td_scan_decimal(const char *at, td_decimal *decimal, bool *fits) {
    const char *start = at += *at == '-';
    if (at[1] == '.' && td_is_digit(*at))
        decimal->digits = (uint64_t)(*at++ - '0');
    else if (!(at = td_scan_whole_part(at, &decimal->digits)))
        return NULL;
    ptrdiff_t exponent = 0;
    if (*at == '.') {
        const char *fraction = at + 1;
        if ((at = td_scan_digits(fraction, &decimal->digits)) == fraction)
            return NULL;
        exponent = fraction - at;
    }
    while (at - start > 20 && (*start == '0' || *start == '.'))
        start++;
    bool spans_point = (exponent < 0) & (at - start > -exponent);
    *fits = at - start - spans_point <= 19;
    if ((*at | 0x20) == 'e') {
        const char *digits = at + 1 + (at[1] == '-' || at[1] == '+');
        uint64_t power = 0;
        if ((at = td_scan_digits(digits, &power)) == digits)
            return NULL;
        *fits &= at - digits <= 4;
        exponent += (digits[-1] == '-' ? -1 : 1) * (ptrdiff_t)(power & 0xffff);
    }
    decimal->exponent = (int)TD_CLAMP(exponent, -99999, 99999);
    return at;
}

/* NaN and the infinities, as Python, Triton and TF Serving spell them. */
static inline const char *td_scan_special(const char *at, double *value) {
    bool is_negative = *at == '-', is_nan = strncmp(at, "NaN", 3) == 0;
    *value = is_nan ? NAN : is_negative ? -INFINITY : INFINITY;
    if (is_nan)
        return at + 3;
    return strncmp(at + is_negative, "Infinity", 8) == 0 ? at + is_negative + 8 : NULL;
}

static inline const char *td_scan_double(const char *at, double *value) {
    td_decimal decimal;
    bool fits;
    const char *end = td_scan_decimal(at, &decimal, &fits);
    if (!end)
        return td_scan_special(at, value);
    *value = td_parse_double(at, end);
    return isinf(*value) ? NULL : end;
}

/* Scaling the digits in double rounds twice, so it is off by at most two of the 2^29 steps between
 * one float and the next. That rounds to the right float unless it lies beside their midpoint. */
TD_SCANNER const char *td_scan_float(const char *at, float *value) {
    static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    td_decimal decimal;
    bool fits;
    double wide;
    const char *end = td_scan_decimal(at, &decimal, &fits);
    if (!end) {
        end = td_scan_special(at, &wide);
        *value = (float)wide;
        return end;
    }
    if (fits && decimal.exponent >= -22 && decimal.exponent <= 18) {
        wide = decimal.exponent <= 0 ? (double)decimal.digits / powers[-decimal.exponent]
                                     : (double)decimal.digits * powers[decimal.exponent];
        uint64_t bits;
        memcpy(&bits, &wide, sizeof bits);
        if (((bits - 0x10000000 + 4) & 0x1fffffff) > 8) {
            bits |= (uint64_t)(*at == '-') << 63;
            memcpy(&wide, &bits, sizeof wide);
            *value = (float)wide;
            return end;
        }
    }
    *value = td_parse_float(at, end);
    return isinf(*value) ? NULL : end;
}

/* A whole number that is very long, or is written like 3.0 or 1e3. Gives its magnitude. */
static inline const char *td_scan_unusual_integer(const char *at, uint64_t *magnitude) {
    td_decimal decimal;
    bool fits;
    const char *end = td_scan_decimal(at, &decimal, &fits);
    if (!end || td_text_to_unsigned(td_text_between(at + (*at == '-'), end), magnitude))
        return end;
    for (*magnitude = decimal.digits; fits && *magnitude && decimal.exponent;) {
        if (decimal.exponent > 0) {
            fits = !__builtin_mul_overflow(*magnitude, 10, magnitude);
            decimal.exponent--;
        } else {
            fits = *magnitude % 10 == 0;
            *magnitude /= 10;
            decimal.exponent++;
        }
    }
    return fits ? end : NULL;
}

/* Gives two's complement bits. `limits` are the largest magnitudes above and below zero. */
TD_SCANNER const char *td_scan_integer(const char *at, const uint64_t limits[2], uint64_t *bits) {
    uint64_t is_negative = *at == '-', magnitude;
    const char *end = td_scan_whole_part(at + is_negative, &magnitude);
    if (end && (*end == '.' || (*end | 0x20) == 'e' || end - at > 19)) {
        uint64_t unusual = 0;
        end = td_scan_unusual_integer(at, &unusual);
        magnitude = unusual;
    }
    *bits = (magnitude ^ -is_negative) + is_negative;
    return magnitude <= limits[is_negative] ? end : NULL;
}

/* The same for a plain integer that is known to have `length` bytes. False for any other text, and
 * for more than eight digits. */
TD_SCANNER bool td_scan_short_integer(const char *at, size_t length, const uint64_t limits[2],
                                      uint64_t *bits) {
    uint64_t is_negative = *at == '-', count = length - is_negative, word;
    if (count - 1 >= 8)
        return false;
    memcpy(&word, at + is_negative, sizeof word);
    word ^= 0x3030303030303030;
    bool has_needless_zero = (count > 1) & ((uint8_t)word == 0);
    word <<= 64 - 8 * count;
    uint64_t magnitude = td_join_digits(word);
    *bits = (magnitude ^ -is_negative) + is_negative;
    return !(td_mark_non_digits(word) | has_needless_zero | (magnitude > limits[is_negative]));
}

#endif
