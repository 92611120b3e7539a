demo_files = server/demo/digits.tflite server/demo/labels.txt server/demo/request.json

noinst_LIBRARIES += server/demo/libdemo.a
server_demo_libdemo_a_SOURCES = server/demo/demo.c server/demo/demo.h
server/demo/demo.$(OBJEXT): $(demo_files)

EXTRA_DIST += $(demo_files) server/demo/README.md server/demo/train.py
