/* The hash that Geoff Pike's FarmHash calls Fingerprint64. Trained models depend on its values. */
#ifndef TD_ENGINE_OPS_LOOKUP_FINGERPRINT_H
#define TD_ENGINE_OPS_LOOKUP_FINGERPRINT_H

#include <stddef.h>
#include <stdint.h>

/* `size` is at least 4. */
uint64_t td_fingerprint(const char *bytes, size_t size);

#endif
