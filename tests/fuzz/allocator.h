/* Takes the place of base/memory.c and, through the linker's --wrap, stands before malloc.
 *
 * Each allocation from a pool is a block of its own, so a sanitizer sees its ends and it can fail
 * alone. Padded memory starts as garbage, and a write to its slack aborts when it is freed. */
#ifndef TD_TESTS_FUZZ_ALLOCATOR_H
#define TD_TESTS_FUZZ_ALLOCATOR_H

#include <stdatomic.h>
#include <stdint.h>

extern uint8_t allocator_garbage;

/* Allocations are numbered by `count`; those from `first` up to, and without, `end` fail. */
typedef struct allocator_faults {
    _Atomic uint64_t count, first, end;
} allocator_faults;

/* If TENSORD_FAULTS names a file, this lies in it, and another process may change it. */
extern allocator_faults *allocator;

#endif
