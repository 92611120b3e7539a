api_sources += api/cohere/rerank.c api/cohere/rerank.h
