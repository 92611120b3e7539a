#include "base/permission.h"

#include <sys/syscall.h>
#include <unistd.h>

bool td_permit_tile_registers(void) {
#ifdef __x86_64__
    /* ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which headers before Linux 5.16 lack. */
    enum { REQUEST = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST, TILE_DATA) == 0;
#else
    return false;
#endif
}
