"""WAV files against soundfile, soxr and the feature extractors of transformers.

`make check-sound` runs it alone. The models give back their input.
"""

import io
import os
import shutil
import subprocess
import wave
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import soundfile
import transformers
from numpy.testing import assert_allclose
from onnx import TensorProto, helper

SUBTYPES = ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"]
CONTAINERS = [("WAV", "LITTLE"), ("WAV", "BIG"), ("WAVEX", "LITTLE"), ("RF64", "LITTLE")]
OTHERS = {"MP3": "MP3", "FLAC": "FLAC", "OGG": "Ogg", "AIFF": "AIFF", "CAF": "CAF", "AU": "AU"}
OTHERS |= {"W64": "Wave64", "NIST": "NIST"}


def run(folder: Path, shape: list[Any], file: bytes, *flags: str) -> Any:
    """What the model was given, or the message with which the file was refused."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "echo", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    (folder / "echo.onnx").write_bytes(model.SerializeToString())
    program = str(Path(os.environ["TENSORD_BUILD"], "tensord"))
    command = [program, "run", "echo.onnx", "-", "--npy", ".", *flags]
    done = subprocess.run(command, cwd=folder, input=file, capture_output=True, check=False)
    return done.stderr.decode() if done.returncode else np.load(folder / "stdin.y.npy")


def saved(samples: Any, rate: int = 16000, subtype: str | None = "FLOAT", **options: str) -> bytes:
    file = io.BytesIO()
    with soundfile.SoundFile(
        file, "w", rate, samples.size // len(samples), subtype, **{"format": "WAV", **options}
    ) as writer:
        writer.write(samples)
    return file.getvalue()


def voice(seconds: float, rate: int = 16000) -> Any:
    """The harmonics of a wavering pitch up to 6 kHz, in syllables with pauses between."""
    time = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * 140 * time + 9 * np.sin(2 * np.pi * 2 * time)
    harmonics = sum(np.sin(k * phase) / k for k in range(1, 38))
    return harmonics * np.maximum(np.sin(2 * np.pi * 3 * time), 0) ** 2 / 3


def assert_read_as_soundfile_does(folder: Path, file: bytes) -> None:
    expected, rate = soundfile.read(io.BytesIO(file), always_2d=True)
    assert len(expected) > 100
    assert_allclose(run(folder, ["t"], file, f"--sample-rate={rate}"), expected.mean(1), atol=2e-7)


@pytest.mark.parametrize("channels", [1, 2, 6])
@pytest.mark.parametrize("subtype", SUBTYPES)
@pytest.mark.parametrize(("container", "order"), CONTAINERS)
def test_files_from_libsndfile(
    tmp_path: Path, container: str, order: str, subtype: str, channels: int
) -> None:
    samples = np.random.default_rng(0).uniform(-1, 1, (4000, channels)) ** 3
    assert_read_as_soundfile_does(
        tmp_path, saved(samples, 44100, subtype, format=container, endian=order)
    )


@pytest.mark.skipif(not shutil.which("sox"), reason="needs sox")
@pytest.mark.parametrize("is_piped", [False, True])
@pytest.mark.parametrize(
    "form",
    ["-b 8", "-b 16 -c 2", "-b 24 -c 2", "-b 32 -c 5", "-e float -b 32", "-e u-law", "-B -b 16"],
)
def test_files_from_sox(tmp_path: Path, form: str, is_piped: bool) -> None:
    raw = ["-t", "raw", "-r", "22050", "-e", "float", "-b", "32", "-"]
    command = ["sox", "-V1", *raw, *form.split(), "-t", "wav", "-" if is_piped else "a.wav"]
    samples = voice(0.2, 22050).astype("<f4").tobytes()
    piped = subprocess.check_output(command, cwd=tmp_path, input=samples)
    assert_read_as_soundfile_does(tmp_path, piped or (tmp_path / "a.wav").read_bytes())


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_files_from_python_and_with_ffmpegs_piped_lengths(tmp_path: Path, width: int) -> None:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((2, width, 8000, 0, "NONE", ""))
        writer.writeframes(np.random.default_rng(0).bytes(2400))
    whole, unknown = file.getvalue(), b"\xff" * 4
    tags = b"LIST\x1a\0\0\0INFOISFT\x0e\0\0\0Lavf59.27.100\0"
    assert_read_as_soundfile_does(tmp_path, whole)
    piped = b"RIFF" + unknown + whole[8:36] + tags + b"data" + unknown + whole[44:]
    assert_read_as_soundfile_does(tmp_path, piped)


@pytest.mark.parametrize("container", OTHERS)
def test_other_formats_are_named(tmp_path: Path, container: str) -> None:
    file = saved(voice(0.2), subtype=None, format=container)
    assert f"the file is {OTHERS[container]}" in run(tmp_path, ["t"], file, "--sample-rate=16000")


@pytest.mark.parametrize("rate", [22050, 24000, 32000, 44100, 48000, 96000, 192000])
def test_resampling_is_as_librosas(tmp_path: Path, rate: int) -> None:
    soxr = pytest.importorskip("soxr", reason="needs soxr, which librosa resamples with")
    samples = voice(1, rate)
    found = run(tmp_path, ["t"], saved(samples, rate), "--sample-rate=16000")
    assert_allclose(found, soxr.resample(samples, rate, 16000, "HQ"), atol=5e-5)


@pytest.mark.parametrize("seconds", [0.01, 2.5, 30, 41])
@pytest.mark.parametrize("bands", [80, 128])
def test_whisper(tmp_path: Path, bands: int, seconds: float) -> None:
    extractor = transformers.WhisperFeatureExtractor(feature_size=bands)
    extractor.save_pretrained(tmp_path)
    samples = voice(seconds).astype("f4")
    windows = [samples[start : start + 480000] for start in range(0, len(samples), 480000)]
    expected = extractor(windows, sampling_rate=16000, return_tensors="np").input_features
    for shape in [1, bands, 3000], ["batch", "bands", "frames"]:
        assert_allclose(run(tmp_path, shape, saved(samples)), expected, atol=1e-4)


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize("normalises", [False, True])
def test_wav2vec2(tmp_path: Path, normalises: bool, masks: bool) -> None:
    extractor = transformers.Wav2Vec2FeatureExtractor(
        do_normalize=normalises, return_attention_mask=masks
    )
    extractor.save_pretrained(tmp_path)
    samples = (voice(1.5) / 10 + 0.02).astype("f4")
    for length, options in ("t", {}), (32000, {"padding": "max_length", "max_length": 32000}):
        expected = extractor(samples, sampling_rate=16000, return_tensors="np", **options)
        assert_allclose(
            run(tmp_path, [1, length], saved(samples)), expected.input_values, atol=1e-5
        )
