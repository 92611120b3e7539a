if HAVE_CMOCKA
check_PROGRAMS += $(unit_tests)
endif
