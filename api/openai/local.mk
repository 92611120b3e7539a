api_sources += api/openai/embeddings.c api/openai/embeddings.h
