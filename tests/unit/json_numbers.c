/* JSON tensors against the C library's conversions. */
#include <inttypes.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "api/json/tensor.h"
#include "api/json/writer.h"

static uint64_t next_random(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state ^ state >> 29;
}

static bool read_first(td_type type, const char *text, bool is_followed, uint64_t *bits) {
    td_buffer json = {0}, elements = {0};
    td_buffer_format(&json, "[%s%s]", text, is_followed ? ",0" : "");
    td_json_tensor source = {type, &(td_string){json.data, json.size}, 1, false, 1, SIZE_MAX};
    td_shape shape;
    td_error error;
    bool is_good = td_json_read_tensor(&source, NULL, &elements, &shape, &error) == TD_OK &&
                   elements.size == td_types[type].size << is_followed;
    *bits = 0;
    if (is_good)
        memcpy(bits, elements.data, td_types[type].size);
    td_buffer_free(&json);
    td_buffer_free(&elements);
    return is_good;
}

/* Whether `text` is one good element, whose bits then fill the low bytes of `*bits`. */
static bool read_one(td_type type, const char *text, uint64_t *bits) {
    uint64_t followed;
    bool is_good = read_first(type, text, false, bits);
    assert_int_equal(read_first(type, text, true, &followed), is_good);
    assert_int_equal(followed, *bits);
    return is_good;
}

static void check_float_text(const char *text) {
    float expected = strtof(text, NULL);
    uint64_t bits;
    bool is_good = read_one(TD_FP32, text, &bits);
    if (is_good == !!isinf(expected))
        fail_msg("%s was %s", text, is_good ? "accepted" : "refused");
    uint32_t expected_bits;
    memcpy(&expected_bits, &expected, sizeof expected);
    if (is_good && bits != expected_bits)
        fail_msg("%s was read as %" PRIx64 ", not %x", text, bits, expected_bits);
}

static float random_float(void) {
    float value;
    do {
        uint32_t bits = (uint32_t)(next_random() >> 20);
        memcpy(&value, &bits, sizeof value);
    } while (!isfinite(value));
    return value;
}

static void floats_are_read_as_strtof_reads_them(void **state) {
    (void)state;
    for (int i = 0; i < 60000; i++) {
        float value = i % 2 ? random_float() : (float)(next_random() >> 40) / 4096;
        /* Halfway to the next float is where a second rounding would go wrong. */
        double midpoint = ((double)value + nextafterf(value, 0)) / 2;
        int digits = (int)(next_random() >> 40) % 26;
        char text[128];
        snprintf(text, sizeof text, i % 3 ? "%.*g" : "%.*f", digits, i % 5 ? midpoint : value);
        check_float_text(text);
    }
    const char *const edges[] = {"-0",
                                 "1e-46",
                                 "1e-9999999999",
                                 "3.4028235e38",
                                 "3.4028236e38",
                                 "1E+400",
                                 "0e99999",
                                 "0.00000000000000000000000000001e29",
                                 "18446744073709551616",
                                 "1844674407370955161.6"};
    for (size_t i = 0; i < TD_COUNT_OF(edges); i++)
        check_float_text(edges[i]);
}

static int significant_digits(const char *text) {
    int seen = 0, count = 0;
    for (; *text && *text != 'e'; text++) {
        seen += td_is_digit(*text) && (seen || *text != '0');
        count = *text > '0' ? seen : count;
    }
    return count;
}

static void floats_are_written_short_and_read_back(void **state) {
    (void)state;
    td_buffer out = {0};
    for (int i = 0; i < 30000; i++, out.size = 0) {
        float value = i % 2 ? random_float() : (float)(next_random() >> 44) / 1000;
        td_json_float(&out, value);
        assert_true(strtof(out.data, NULL) == value);
        assert_non_null(strpbrk(out.data, ".e"));
        char shorter[320];
        snprintf(shorter, sizeof shorter, "%.*g", significant_digits(out.data) - 1, value);
        assert_true(significant_digits(out.data) <= 1 || strtof(shorter, NULL) != value);
    }
    td_buffer_free(&out);
}

static void doubles_and_integers_survive_a_round_trip(void **state) {
    (void)state;
    const td_type types[] = {TD_FP64, TD_INT64, TD_UINT64};
    td_buffer out = {0};
    for (int i = 0; i < 30000; i++, out.size = 0) {
        uint64_t bits = next_random() >> (i % 2 ? 0 : i % 64), read;
        td_tensor tensor = {.type = types[i % 3], .data = &bits};
        if (tensor.type == TD_FP64 && (bits >> 52 & 0x7ff) == 0x7ff)
            continue;
        td_json_elements(&out, &tensor, 0, 1);
        union {
            double real;
            int64_t whole;
            uint64_t bits;
        } oracle;
        if (tensor.type == TD_FP64)
            oracle.real = strtod(out.data, NULL);
        else if (tensor.type == TD_INT64)
            oracle.whole = strtoll(out.data, NULL, 10);
        else
            oracle.bits = strtoull(out.data, NULL, 10);
        assert_int_equal(oracle.bits, bits);
        assert_true(read_one(tensor.type, out.data, &read));
        assert_int_equal(read, bits);
    }
    td_buffer_free(&out);
}

static void long_lists_of_integers_are_read_however_they_are_spaced(void **state) {
    (void)state;
    static const char *const gaps[] = {",", ", ", ",  ", " ,", ",\n\t"};
    int32_t expected[1000];
    for (size_t round = 0; round < 100; round++) {
        td_buffer json = {0}, elements = {0};
        for (size_t i = 0; i < TD_COUNT_OF(expected); i++) {
            expected[i] = (int32_t)(next_random() >> 20) >> (31 - next_random() % (round % 32 + 1));
            const char *gap = gaps[next_random() % 50 ? round % 2 : next_random() % 5];
            td_buffer_format(&json, "%s%" PRId32, i ? gap : "[", expected[i]);
        }
        td_buffer_text(&json, "]");
        size_t declared = round % 3 ? TD_COUNT_OF(expected) : 0;
        td_json_tensor source = {TD_INT32, &(td_string){json.data, json.size}, 1, false, declared,
                                 SIZE_MAX};
        assert_int_equal(
            td_json_read_tensor(&source, NULL, &elements, &(td_shape){0}, &(td_error){0}), TD_OK);
        assert_int_equal(elements.size, sizeof expected);
        assert_memory_equal(elements.data, expected, sizeof expected);
        td_buffer_free(&json);
        td_buffer_free(&elements);
    }
}

/* As the element at `place` of a long list. */
static bool read_amid(td_type type, const char *text, size_t place, const char *comma,
                      uint64_t *bits) {
    enum { COUNT = 160 };
    td_buffer json = {0}, elements = {0};
    for (size_t i = 0; i < COUNT; i++) {
        td_buffer_text(&json, i ? comma : "[");
        if (i == place)
            td_buffer_text(&json, text);
        else
            td_json_integer(&json, (int64_t)(i % 128));
    }
    td_buffer_text(&json, "]");
    td_json_tensor source = {type, &(td_string){json.data, json.size}, 1, false, COUNT, SIZE_MAX};
    td_shape shape;
    td_error error;
    bool is_good = td_json_read_tensor(&source, NULL, &elements, &shape, &error) == TD_OK;
    if (is_good) {
        assert_int_equal(elements.size, COUNT);
        for (size_t i = 0; i < COUNT; i++)
            assert_true(i == place || elements.data[i] == (char)(i % 128));
        *bits = (uint8_t)elements.data[place];
    }
    td_buffer_free(&json);
    td_buffer_free(&elements);
    return is_good;
}

static void check_amid(const char *text) {
    for (int is_signed = 0; is_signed < 2; is_signed++) {
        td_type type = is_signed ? TD_INT8 : TD_UINT8;
        uint64_t alone, amid = 0, choice = next_random() >> 20;
        bool is_good = read_one(type, text, &alone);
        if (read_amid(type, text, choice / 2 % 100, choice % 2 ? "," : ", ", &amid) != is_good ||
            amid != alone)
            fail_msg("`%s` is read otherwise in a long list of %s", text, td_types[type].name);
    }
}

static void a_byte_in_a_long_list_is_read_as_it_is_alone(void **state) {
    (void)state;
    char text[16];
    for (int value = -1100; value <= 1100; value++) {
        snprintf(text, sizeof text, "%d", value);
        check_amid(text);
    }
    static const char letters[] = "01- .:/";
    for (size_t code = 1; code < 2800; code++) { /* Every text of up to four. */
        size_t length = 0;
        for (size_t rest = code; rest; rest = (rest - 1) / strlen(letters))
            text[length++] = letters[(rest - 1) % strlen(letters)];
        text[length] = '\0';
        check_amid(text);
    }
    check_amid("");
}

static void every_byte_is_written_as_printf_writes_it(void **state) {
    (void)state;
    td_buffer out = {0};
    for (int value = INT8_MIN; value <= UINT8_MAX; value++, out.size = 0) {
        char expected[16];
        snprintf(expected, sizeof expected, "%d", value);
        td_tensor tensor = {.type = value < 0 ? TD_INT8 : TD_UINT8,
                            .data = &(uint8_t){(uint8_t)value}};
        td_json_elements(&out, &tensor, 0, 1);
        assert_string_equal(out.data, expected);
    }
    td_buffer_free(&out);
}

typedef struct example {
    td_type type;
    const char *text;
    uint64_t bits;
} example;

static void edges_of_each_type_are_read(void **state) {
    (void)state;
    const example examples[] = {
        {TD_INT8, "-128", 0x80},
        {TD_UINT8, "255.0", 255},
        {TD_UINT8, "-0", 0},
        {TD_INT32, "1e3", 1000},
        {TD_INT32, "1500e-2", 15},
        {TD_INT64, "9007199254740993", 9007199254740993},
        {TD_INT64, "-9223372036854775808", 1ull << 63},
        {TD_UINT64, "18446744073709551615", UINT64_MAX},
        {TD_BOOL, "true", 1},
        {TD_BOOL, "0", 0},
        {TD_FP16, "65519", 0x7bff},
        {TD_FP16, "1.00048828125", 0x3c00},
        {TD_FP16, "1.00048828126", 0x3c01}, /* Through a float, this would be a tie too. */
        {TD_BF16, "-1.5", 0xbfc0},
        {TD_FP32, "-Infinity", 0xff800000},
        {TD_FP32, "NaN", 0x7fc00000},
    };
    for (const example *each = examples; each < examples + TD_COUNT_OF(examples); each++) {
        uint64_t bits;
        if (!read_one(each->type, each->text, &bits) || bits != each->bits)
            fail_msg("%s %s gave %" PRIx64, td_types[each->type].name, each->text, bits);
    }
}

static void what_a_type_cannot_hold_is_refused(void **state) {
    (void)state;
    const char *const texts[][10] = {
        [TD_BOOL] = {"2", "True", "null"},
        [TD_UINT8] = {"256", "-1", "1.5", "NaN", "\"1\"", "01", "+1", "1,", "1 2"},
        [TD_INT8] = {"128", "-129", "-"},
        [TD_UINT64] = {"18446744073709551616", "1e20", "36893488147419103232"},
        [TD_INT64] = {"9223372036854775808", "-9223372036854775809"},
        [TD_FP16] = {"65520"},
        [TD_FP32] = {"1.", ".5", "1e", "0x10", "nan", "-NaN", "1e39", "00.5", "null"},
        [TD_FP64] = {"1e309"},
    };
    for (td_type type = TD_BOOL; type < TD_COUNT_OF(texts); type++)
        for (const char *const *text = texts[type]; *text; text++)
            if (read_one(type, *text, &(uint64_t){0}))
                fail_msg("%s was accepted as %s", *text, td_types[type].name);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(floats_are_read_as_strtof_reads_them),
        cmocka_unit_test(floats_are_written_short_and_read_back),
        cmocka_unit_test(doubles_and_integers_survive_a_round_trip),
        cmocka_unit_test(long_lists_of_integers_are_read_however_they_are_spaced),
        cmocka_unit_test(a_byte_in_a_long_list_is_read_as_it_is_alone),
        cmocka_unit_test(every_byte_is_written_as_printf_writes_it),
        cmocka_unit_test(edges_of_each_type_are_read),
        cmocka_unit_test(what_a_type_cannot_hold_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
