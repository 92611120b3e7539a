/* Stands in for the header of this path. */
#include "tests/cpus/twins/dots.h"
