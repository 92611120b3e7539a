/* Sound files. WAV is read, and other formats are known so that a message can name them. Any
 * thread. */
#ifndef TD_MEDIA_AUDIO_SOUND_FILE_H
#define TD_MEDIA_AUDIO_SOUND_FILE_H

#include "media/audio/wav.h"

/* Goes by the first bytes alone. */
bool td_is_sound_file(td_string file);

/* Reads the header of any bytes, in a bounded time. */
td_status td_sound_file_open(td_string file, td_wav *wav, td_error *error);

#endif
