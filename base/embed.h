/* Builds a file into the binary, with no generator to run. */
#ifndef TD_BASE_EMBED_H
#define TD_BASE_EMBED_H

#include <stddef.h>

/* At file scope, defines `const char name[]` with the file's bytes and a terminator after them,
 * and `const size_t name_size`, which leaves the terminator out. `path` is from the source root.
 * The compiler cannot tell make about it, so list it in local.mk as a prerequisite of the object.
 */
#define TD_EMBED(name, path)                                                                       \
    __asm__(".pushsection .rodata\n"                                                               \
            ".globl " #name ", " #name "_size\n"                                                   \
            ".balign 16\n" #name ":\n"                                                             \
            ".incbin \"" path "\"\n"                                                               \
            ".L" #name "_end: .byte 0\n"                                                           \
            ".balign 8\n" #name "_size: .dc.a .L" #name "_end - " #name "\n"                       \
            ".popsection");                                                                        \
    extern const char name[];                                                                      \
    extern const size_t name##_size

#endif
