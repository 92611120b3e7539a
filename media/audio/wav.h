/* WAV files: RIFF, big-endian RIFX, and RF64 for long ones. Any thread. */
#ifndef TD_MEDIA_AUDIO_WAV_H
#define TD_MEDIA_AUDIO_WAV_H

#include "base/buffer.h"
#include "base/error.h"
#include "base/text.h"

/* By the numbers that files give them. */
typedef enum td_wav_encoding {
    TD_WAV_PCM = 1,
    TD_WAV_FLOAT = 3,
    TD_WAV_A_LAW = 6,
    TD_WAV_MU_LAW = 7,
} td_wav_encoding;

/* A view of a file's samples. A frame is one sample of each channel. */
typedef struct td_wav {
    const uint8_t *data;
    size_t frames, channels, sample_bytes; /* None is 0. */
    uint32_t rate;                         /* Frames in a second. */
    td_wav_encoding encoding;
    bool is_big_endian;
} td_wav;

/* Goes by the first bytes alone. */
bool td_is_wav(td_string file);

/* Reads the header of such a file, in a bounded time. A file that lacks samples is refused. */
td_status td_wav_open(td_string file, td_wav *wav, td_error *error);

/* Writes `count` frames from `first` on, with full scale as 1. `channels` is the file's, or 1 for
 * the mean of them all. Fails on a sample that is not a number. */
td_status td_wav_decode(const td_wav *wav, size_t first, size_t count, size_t channels, float *out,
                        td_error *error);

/* Appends the header of a file of 16-bit PCM, and room for its samples, which it points to. */
td_status td_wav_begin(td_buffer *out, uint32_t rate, size_t channels, size_t frames,
                       int16_t **samples, td_error *error);

#endif
