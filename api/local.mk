noinst_LIBRARIES += api/libapi.a
api_libapi_a_SOURCES = \
	api/base64.c api/base64.h \
	api/compression.c api/compression.h \
	api/decimal.cc api/decimal.h \
	api/documents.c api/documents.h \
	api/exchange.h \
	api/image_file.c api/image_file.h \
	api/inputs.c \
	api/json_number.h \
	api/json_reader.c api/json_reader.h \
	api/json_tensor.c api/json_tensor.h \
	api/json_writer.c api/json_writer.h \
	api/multipart.c api/multipart.h \
	api/negotiation.c api/negotiation.h \
	api/options.c \
	api/outputs.c \
	api/pages.c \
	api/photo.c api/photo.h \
	api/presentation.c api/presentation.h \
	api/reply.c api/reply.h \
	api/request.c api/request.h \
	api/stream.c api/stream.h \
	api/text.h \
	api/tf_documents.c \
	api/tf_serving.c \
	api/upload.c \
	api/v2_reply.c \
	api/v2_request.c

api_pages = api/console.html api/openapi.json
api/pages.$(OBJEXT): $(api_pages)
EXTRA_DIST += $(api_pages)

# What a program that uses the API puts in its LDADD, before $(engine_libraries).
api_libraries = api/libapi.a $(API_LIBS)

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
