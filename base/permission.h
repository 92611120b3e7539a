/* What a process must ask the operating system for. Any thread may call this. */
#ifndef TD_BASE_PERMISSION_H
#define TD_BASE_PERMISSION_H

#include <stdbool.h>

/* Asks for Intel's AMX tile registers, for every thread. False where there are none. */
bool td_permit_tile_registers(void);

#endif
