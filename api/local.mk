# What a program that uses the API puts in its LDADD, before $(engine_libraries).
api_libraries = $(API_LIBS)
