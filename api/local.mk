noinst_LIBRARIES += api/libapi.a
api_libapi_a_SOURCES = $(api_sources)
api_sources =

include api/cohere/local.mk
include api/core/local.mk
include api/grpc/local.mk
include api/http/local.mk
include api/json/local.mk
include api/openai/local.mk
include api/pages/local.mk
include api/tei/local.mk
include api/text/local.mk
include api/tf_serving/local.mk
include api/v2/local.mk

api_pages = api/pages/console.html api/pages/openapi.json
api/pages/pages.$(OBJEXT): $(api_pages)
EXTRA_DIST += $(api_pages)

# What a program that uses the API puts in its LDADD, before $(engine_libraries).
api_libraries = api/libapi.a $(API_LIBS) $(media_libraries)

unit_tests += tests/unit/cast tests/unit/json_numbers tests/unit/requests
tests_unit_cast_LDADD = $(engine_libraries) $(CMOCKA_LIBS)
tests_unit_json_numbers_LDADD = $(api_libraries) $(engine_libraries) $(CMOCKA_LIBS)
tests_unit_requests_LDADD = $(tests_unit_json_numbers_LDADD)

check_PROGRAMS += tests/bench/json_speed
tests_bench_json_speed_LDADD = $(api_libraries) $(engine_libraries)

.PHONY: bench-json check-console
bench-json: tests/bench/json_speed
	tests/bench/json_speed

# Needs `scripts/install-packages console`. Leaves its screenshots in the build folder.
check-console: all check-tools
	$(run_pytest) tests/console
EXTRA_DIST += tests/console
