/* The only C++. Both libraries are headers alone, and need nothing from libstdc++. */
#include "api/json/decimal.h"

#include <dragonbox/dragonbox.h>
#include <fast_float/fast_float.h>

namespace {

template <typename Real> Real parse(const char *text, const char *end) {
    Real value = 0;
    fast_float::from_chars(text, end, value);
    return value;
}

template <typename Real> td_decimal shortest(Real value) {
    auto decimal = jkj::dragonbox::to_decimal(value, jkj::dragonbox::policy::sign::ignore);
    return {decimal.significand, decimal.exponent};
}

} // namespace

float td_parse_float(const char *text, const char *end) {
    return parse<float>(text, end);
}

double td_parse_double(const char *text, const char *end) {
    return parse<double>(text, end);
}

td_decimal td_shortest_float(float value) {
    return shortest(value);
}

td_decimal td_shortest_double(double value) {
    return shortest(value);
}
