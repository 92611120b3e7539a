#include "media/audio/wav.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

enum { FILE_HEADER_BYTES = 12, CHUNK_HEADER_BYTES = 8, MOST_CHUNKS = 1000 };

/* Places in the format chunk. */
enum { TAG, CHANNELS = 2, RATE = 4, FRAME_BYTES = 12, BITS = 14, FORMAT_BYTES = 16, SUBTAG = 24 };
enum { TAG_EXTENSIBLE = 0xfffe };

/* A program that writes to a pipe cannot go back to fill in the length. It leaves 0 there, or a
 * number that it does not expect to reach, which is a different one for each program. */
enum { LEAST_UNKNOWN_LENGTH = 1 << 29 };

/* Little-endian, or else big. 0 past the end. */
static uint64_t number_at(const td_wav *wav, td_string bytes, size_t at, size_t size) {
    uint64_t value = 0;
    for (size_t i = 0; i < size && at + size <= bytes.size; i++)
        value = value << 8 | (uint8_t)bytes.data[at + (wav->is_big_endian ? i : size - 1 - i)];
    return value;
}

bool td_is_wav(td_string file) {
    return file.size >= FILE_HEADER_BYTES && td_text_starts(td_text_after(file, 8), "WAVE") &&
           (td_text_starts(file, "RIFF") || td_text_starts(file, "RIFX") ||
            td_text_starts(file, "RF64") || td_text_starts(file, "BW64"));
}

static const char *compression_name(unsigned tag) {
    switch (tag) {
    case 0x02:
    case 0x11:
        return "ADPCM";
    case 0x31:
        return "GSM";
    case 0x55:
        return "MP3";
    default:
        return "compressed sound";
    }
}

static td_status read_format(td_string chunk, td_wav *wav, td_error *error) {
    unsigned tag = (unsigned)number_at(wav, chunk, TAG, 2);
    if (chunk.size < (tag == TAG_EXTENSIBLE ? SUBTAG + 2 : FORMAT_BYTES))
        return td_fail(error, TD_INVALID, "the WAV file's format chunk is cut short");
    if (tag == TAG_EXTENSIBLE)
        tag = (unsigned)number_at(wav, chunk, SUBTAG, 2);
    if (tag != TD_WAV_PCM && tag != TD_WAV_FLOAT && tag != TD_WAV_A_LAW && tag != TD_WAV_MU_LAW)
        return td_fail(error, TD_INVALID,
                       "the WAV file holds %s (format 0x%x); expected PCM, float, A-law or mu-law "
                       "(ffmpeg -i FILE out.wav converts it)",
                       compression_name(tag), tag);
    size_t bits = number_at(wav, chunk, BITS, 2);
    size_t frame_bytes = number_at(wav, chunk, FRAME_BYTES, 2);
    wav->encoding = (td_wav_encoding)tag;
    wav->channels = number_at(wav, chunk, CHANNELS, 2);
    wav->rate = (uint32_t)number_at(wav, chunk, RATE, 4);
    wav->sample_bytes = td_divide_up(bits, 8); /* Fewer bits are the high ones of whole bytes. */
    if (!wav->channels || !wav->rate)
        return td_fail(error, TD_INVALID, "the WAV file has %zu channels at %" PRIu32 " Hz",
                       wav->channels, wav->rate);
    bool has_known_size = tag == TD_WAV_PCM     ? bits >= 1 && bits <= 32
                          : tag == TD_WAV_FLOAT ? bits == 32 || bits == 64
                                                : bits == 8;
    if (!has_known_size)
        return td_fail(error, TD_INVALID,
                       "the WAV file has samples of %zu bits; expected up to 32 for PCM, 32 or 64 "
                       "for float, and otherwise 8",
                       bits);
    if (frame_bytes != wav->channels * wav->sample_bytes)
        return td_fail(error, TD_INVALID,
                       "the WAV file has frames of %zu bytes, but %zu channels of %zu bits",
                       frame_bytes, wav->channels, bits);
    return TD_OK;
}

/* A chunk of an odd size should be padded, but some editors leave that out. */
static td_string after_chunk(td_string rest, size_t size) {
    rest = td_text_after(rest, size);
    bool is_padded = size % 2 && rest.size && !td_text_starts(rest, "data") &&
                     !td_text_starts(rest, "fmt ") && !td_text_starts(rest, "LIST");
    return td_text_after(rest, is_padded);
}

/* Cuts what follows the header of the data chunk to the samples. */
static td_status measure_samples(const td_wav *wav, td_string file, uint64_t stated,
                                 td_string *samples, td_error *error) {
    bool is_file_size_right = number_at(wav, file, 4, 4) + CHUNK_HEADER_BYTES == file.size;
    if (stated > samples->size && stated < LEAST_UNKNOWN_LENGTH)
        return td_fail(error, TD_INVALID,
                       "the WAV file is cut short: it has %zu of its %" PRIu64 " bytes of samples",
                       samples->size, stated);
    if (stated <= samples->size && (stated || is_file_size_right))
        samples->size = stated;
    return TD_OK;
}

static td_status find_chunks(const td_wav *wav, td_string file, td_string *format,
                             td_string *samples, td_error *error) {
    td_string rest = td_text_after(file, FILE_HEADER_BYTES), long_sizes = {0};
    for (int count = 0; !format->data || !samples->data; count++) {
        if (count == MOST_CHUNKS)
            return td_fail(error, TD_INVALID, "the WAV file has over %d chunks before its samples",
                           MOST_CHUNKS);
        if (rest.size < CHUNK_HEADER_BYTES)
            return td_fail(error, TD_INVALID, "the WAV file ends before its %s chunk",
                           format->data ? "data" : "format");
        uint64_t size = number_at(wav, rest, 4, 4);
        td_string after_header = td_text_after(rest, CHUNK_HEADER_BYTES);
        td_string chunk = {after_header.data, TD_MIN(size, after_header.size)};
        if (td_text_starts(rest, "data")) {
            bool is_long = size == UINT32_MAX && long_sizes.data;
            chunk = after_header;
            TD_TRY(measure_samples(wav, file, is_long ? number_at(wav, long_sizes, 8, 8) : size,
                                   &chunk, error));
            *samples = chunk;
        } else if (td_text_starts(rest, "fmt ")) {
            *format = chunk;
        } else if (td_text_starts(rest, "ds64")) {
            long_sizes = chunk;
        }
        rest = after_chunk(after_header, chunk.size);
    }
    return TD_OK;
}

td_status td_wav_open(td_string file, td_wav *wav, td_error *error) {
    *wav = (td_wav){.is_big_endian = td_text_starts(file, "RIFX")};
    td_string format = {0}, samples = {0};
    TD_TRY(find_chunks(wav, file, &format, &samples, error));
    TD_TRY(read_format(format, wav, error));
    wav->data = (const uint8_t *)samples.data;
    wav->frames = samples.size / (wav->channels * wav->sample_bytes);
    return wav->frames ? TD_OK : td_fail(error, TD_INVALID, "the WAV file holds no samples");
}

/* G.711 stores a sign, an exponent of three bits and a mantissa of four. */
static int expand_a_law(unsigned byte) {
    byte ^= 0x55;
    unsigned exponent = byte >> 4 & 7, steps = 2 * (byte & 15) + 1;
    int size = (int)(exponent ? (steps + 32) << (exponent + 2) : steps << 3);
    return byte & 0x80 ? size : -size;
}

static int expand_mu_law(unsigned byte) {
    byte ^= 0xff;
    int size = 4 * ((int)((2 * (byte & 15) + 33) << (byte >> 4 & 7)) - 33);
    return byte & 0x80 ? -size : size;
}

#define INLINE static inline __attribute__((always_inline))

INLINE float sample_at(const uint8_t *at, td_wav_encoding encoding, size_t bytes, bool is_big) {
    uint64_t bits = 0;
    if (bytes == 3)
        bits = at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16;
    else
        memcpy(&bits, at, bytes);
    if (is_big)
        bits = __builtin_bswap64(bits) >> (64 - 8 * bytes);
    if (encoding == TD_WAV_PCM) /* Samples of one byte alone have no sign. */
        return (float)(int32_t)((bytes == 1 ? bits ^ 0x80 : bits) << (32 - 8 * bytes)) * 0x1p-31f;
    if (encoding != TD_WAV_FLOAT)
        return (float)(encoding == TD_WAV_A_LAW ? expand_a_law : expand_mu_law)((unsigned)bits) *
               0x1p-15f;
    union {
        uint64_t bits;
        float narrow;
        double wide;
    } real = {bits};
    return bytes == sizeof(float)       ? real.narrow
           : fabs(real.wide) <= FLT_MAX ? (float)real.wide
                                        : NAN;
}

/* Each value is the mean of `mixed` samples. Inlined, to give each usual format its own loop. */
INLINE void mix(const uint8_t *in, size_t count, size_t mixed, td_wav_encoding encoding,
                size_t bytes, bool is_big, float *out) {
    for (size_t i = 0; i < count; i++) {
        float sum = 0;
        for (size_t channel = 0; channel < mixed; channel++, in += bytes)
            sum += sample_at(in, encoding, bytes, is_big);
        out[i] = sum / (float)mixed;
    }
}

static bool is_usual(const td_wav *wav, td_wav_encoding encoding, size_t bytes) {
    return wav->encoding == encoding && wav->sample_bytes == bytes && !wav->is_big_endian;
}

td_status td_wav_decode(const td_wav *wav, size_t first, size_t count, size_t channels, float *out,
                        td_error *error) {
    const uint8_t *in = wav->data + first * wav->channels * wav->sample_bytes;
    size_t values = count * channels, mixed = wav->channels / channels;
    if (is_usual(wav, TD_WAV_PCM, 2) && mixed == 1)
        mix(in, values, 1, TD_WAV_PCM, 2, false, out);
    else if (is_usual(wav, TD_WAV_PCM, 2))
        mix(in, values, mixed, TD_WAV_PCM, 2, false, out);
    else if (is_usual(wav, TD_WAV_PCM, 3))
        mix(in, values, mixed, TD_WAV_PCM, 3, false, out);
    else if (is_usual(wav, TD_WAV_FLOAT, 4))
        mix(in, values, mixed, TD_WAV_FLOAT, 4, false, out);
    else
        mix(in, values, mixed, wav->encoding, wav->sample_bytes, wav->is_big_endian, out);
    for (size_t i = 0; wav->encoding == TD_WAV_FLOAT && i < values; i++)
        if (!isfinite(out[i]))
            return td_fail(error, TD_INVALID, "sample %zu of the WAV file is not a finite number",
                           first + i / channels);
    return TD_OK;
}

td_status td_wav_begin(td_buffer *out, uint32_t rate, size_t channels, size_t frames,
                       int16_t **samples, td_error *error) {
    struct header {
        char riff[4];
        uint32_t file_bytes;
        char wave_and_format[8];
        uint32_t format_bytes;
        uint16_t tag, channels;
        uint32_t rate, bytes_in_second;
        uint16_t frame_bytes, bits;
        char data[4];
        uint32_t data_bytes;
    };
    _Static_assert(sizeof(struct header) == 44, "The header has no padding.");
    size_t frame_bytes = channels * sizeof **samples;
    if (frames > (UINT32_MAX - sizeof(struct header)) / frame_bytes)
        return td_fail(error, TD_OVER_LIMIT, "%zu samples are too many for a WAV file", frames);
    size_t bytes = frames * frame_bytes;
    struct header header = {
        .file_bytes = (uint32_t)(sizeof header - CHUNK_HEADER_BYTES + bytes),
        .format_bytes = FORMAT_BYTES,
        .tag = TD_WAV_PCM,
        .channels = (uint16_t)channels,
        .rate = rate,
        .bytes_in_second = (uint32_t)(rate * frame_bytes),
        .frame_bytes = (uint16_t)frame_bytes,
        .bits = 16,
        .data_bytes = (uint32_t)bytes,
    };
    memcpy(header.riff, "RIFF", sizeof header.riff);
    memcpy(header.wave_and_format, "WAVEfmt ", sizeof header.wave_and_format);
    memcpy(header.data, "data", sizeof header.data);
    char *room = td_buffer_reserve(out, sizeof header + bytes);
    if (!room)
        return td_fail_memory(error);
    *samples = mempcpy(room, &header, sizeof header);
    td_buffer_commit(out, sizeof header + bytes);
    return TD_OK;
}
