#include "media/audio/sound_file.h"

/* Enough of a file to hold a zero byte, if it is a WAV file. */
enum { HEAD_BYTES = 24 };

typedef struct format {
    const char *name;
    size_t offset;
    const char *magic;
} format;

static const format other_formats[] = {
    {"MP3", 0, "ID3\x02"},
    {"MP3", 0, "ID3\x03"},
    {"MP3", 0, "ID3\x04"},
    {"MP3", 0, "\xff\xfb"},
    {"MP3", 0, "\xff\xfa"},
    {"MP3", 0, "\xff\xf3"},
    {"MP3", 0, "\xff\xf2"},
    {"MP3", 0, "\xff\xe3"},
    {"AAC", 0, "\xff\xf1"},
    {"AAC", 0, "\xff\xf9"},
    {"FLAC", 0, "fLaC"},
    {"Ogg (Vorbis or Opus)", 0, "OggS"},
    {"M4A", 4, "ftypM4"},
    {"MP4 or M4A", 4, "ftypmp4"},
    {"MP4 or M4A", 4, "ftypiso"},
    {"MP4 or M4A", 4, "ftypdash"},
    {"3GP", 4, "ftyp3g"},
    {"WebM or Matroska", 0, "\x1a\x45\xdf\xa3"},
    {"AIFF", 8, "AIFF"},
    {"AIFF", 8, "AIFC"},
    {"CAF", 0, "caff"},
    {"AU", 0, ".snd"},
    {"AMR", 0, "#!AMR"},
    {"WMA", 0, "\x30\x26\xb2\x75"},
    {"Wave64", 0, "riff\x2e\x91"},
    {"NIST SPHERE", 0, "NIST_1A\n"},
};

/* An id such as "caffeine" is no file. */
static bool starts_as_one_line(td_string file) {
    for (size_t i = 0; i < TD_MIN(file.size, (size_t)HEAD_BYTES); i++)
        if ((uint8_t)file.data[i] < ' ' || (uint8_t)file.data[i] == 0xff)
            return false;
    return true;
}

static const char *other_format_of(td_string file) {
    for (const format *row = other_formats; row < other_formats + TD_COUNT_OF(other_formats); row++)
        if (file.size > row->offset && td_text_starts(td_text_after(file, row->offset), row->magic))
            return starts_as_one_line(file) ? NULL : row->name;
    return NULL;
}

/* Without its zero bytes, the length between the two words is shorter. */
static bool is_wav_as_text(td_string file) {
    size_t head = TD_MIN(file.size, (size_t)HEAD_BYTES);
    return td_text_starts(file, "RIFF") && !memchr(file.data, 0, head) &&
           (file.size <= 8 || memmem(file.data, head, "WAVE", 4));
}

bool td_is_sound_file(td_string file) {
    return td_is_wav(file) || other_format_of(file) ||
           (is_wav_as_text(file) && !starts_as_one_line(file));
}

td_status td_sound_file_open(td_string file, td_wav *wav, td_error *error) {
    if (is_wav_as_text(file))
        return td_fail(error, TD_INVALID,
                       "the WAV file has lost its zero bytes, as if sent as text (curl needs "
                       "--data-binary, not -d)");
    if (td_is_wav(file))
        return td_wav_open(file, wav, error);
    if (other_format_of(file))
        return td_fail(error, TD_INVALID,
                       "the file is %s; expected WAV (ffmpeg -i FILE out.wav converts it)",
                       other_format_of(file));
    return td_fail(error, TD_INVALID,
                   "expected a WAV file, but these %zu bytes do not start as one (curl needs "
                   "--data-binary @FILE, and JSON needs {\"b64\": ...})",
                   file.size);
}
