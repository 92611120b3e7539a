"""WAV files made byte by byte, signals whose value is known at any time, and Whisper's formula."""

import io
import struct
import wave

import numpy as np

from tests.support.dtypes import Array

PCM, FLOAT, A_LAW, MU_LAW, EXTENSIBLE = 1, 3, 6, 7, 0xFFFE
GUID_TAIL = bytes.fromhex("000000001000800000aa00389b71")


def chunk(name: bytes, contents: bytes, size: int | None = None, order: str = "<") -> bytes:
    stated = len(contents) if size is None else size
    return name + struct.pack(order + "I", stated) + contents + bytes(len(contents) % 2)


def format_chunk(
    tag: int, bits: int, channels: int = 1, rate: int = 16000, extensible: bool = False
) -> bytes:
    frame = channels * -(-bits // 8)
    fields = EXTENSIBLE if extensible else tag, channels, rate, rate * frame % 2**32, frame, bits
    extension = struct.pack("<HHIH", 22, bits, 0, tag) + GUID_TAIL if extensible else b""
    return chunk(b"fmt ", struct.pack("<HHIIHH", *fields) + extension)


def riff(*chunks: bytes, size: int | None = None, name: bytes = b"RIFF") -> bytes:
    contents = b"WAVE" + b"".join(chunks)
    return name + struct.pack("<I", len(contents) if size is None else size) + contents


def wav(samples: Array, rate: int = 16000) -> bytes:
    """Of FP32, from [frames] or [frames, channels]."""
    channels = samples.size // len(samples)
    data = chunk(b"data", samples.astype("<f4").tobytes())
    return riff(format_chunk(FLOAT, 32, channels, rate), data)


def read_wav(file: bytes) -> tuple[Array, int]:
    """16-bit [frames, channels] and their rate, as Python's own module reads them."""
    with wave.open(io.BytesIO(file)) as reader:
        assert reader.getsampwidth() == 2
        data = reader.readframes(reader.getnframes())
        assert len(file) == 44 + len(data)
        return np.frombuffer(data, "<i2").reshape(-1, reader.getnchannels()), reader.getframerate()


def chord(frames: int, rate: int, hertz: tuple[float, ...] = (220, 1234.5, 3100)) -> Array:
    time = np.arange(frames) / rate
    return np.asarray(np.mean([np.sin(2 * np.pi * f * time + f) for f in hertz], 0) / 2)


def log_mel(samples: Array, bands: int = 80, size: int = 400, hop: int = 160) -> Array:
    """For 16 kHz, as "Robust Speech Recognition via Large-Scale Weak Supervision" uses it."""
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    hertz = np.fft.rfftfreq(size, 1 / 16000)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    triangles = np.array([np.interp(hertz, at, [0, 2 / (at[2] - at[0]), 0]) for at in corners])
    mirrored = np.pad(samples.astype("f8"), size // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(mirrored, size)[::hop][: len(samples) // hop]
    power = np.abs(np.fft.rfft(frames * np.hanning(size + 1)[:-1])) ** 2
    logs = np.log10(np.maximum(triangles @ power.T, 1e-10))
    return np.asarray((np.maximum(logs, logs.max() - 8) + 4) / 4)
