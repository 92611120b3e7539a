/* A BYTES tensor of sound files, sent to an input that takes samples or their features. Private to
 * api/. Any thread. */
#ifndef TD_API_CORE_SOUND_H
#define TD_API_CORE_SOUND_H

#include "api/core/exchange.h"

/* Their row in media.c. */
bool td_sounds_are_expected(const td_request *request, int index);
td_status td_sounds_check(td_request *request, int index, td_error *error);
td_status td_sounds_convert(td_request *request, int index, td_error *error);

/* Has an item of a stream take its window of the whole's sounds. Its inputs start as the whole's.
 * False if the whole was not cut into windows, but into rows. */
bool td_sounds_take_item(td_request *item, const td_request *whole);

/* sound_mask.c. The index of an attention mask that can be made for a sound, or -1. */
int td_sound_mask_input(const td_request *request);
/* Makes it, once the sounds are converted, unless the client sent one. */
td_status td_sound_mask_supply(td_request *request, td_error *error);

/* The member "windows" and a comma, if sounds were cut to a fixed input. */
void td_sounds_write_windows(const td_request *request, td_buffer *out);

/* The rate that a model declares for `setting`, or else the one that a request gave for it, or 0.
 * Fails if they differ, since a request cannot change what a model was trained on. */
td_status td_sound_rate(const td_request *request, td_setting setting, size_t *rate,
                        td_error *error);
td_status td_fail_for_rate(const td_request *request, td_setting setting, td_error *error);

#endif
