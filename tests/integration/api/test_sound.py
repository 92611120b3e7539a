"""WAV files in and out. The models give back what they are given, so the tests see their inputs."""

import base64
import io
import json
import struct
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import pytest

from tests.support import (
    Array,
    Model,
    Quant,
    Serve,
    Server,
    configs,
    rpc,
    run_litert,
    serving,
    strings,
)
from tests.support.commands import tensord
from tests.support.configs import node, onnx_model, port
from tests.support.sounds import (
    A_LAW,
    FLOAT,
    MU_LAW,
    PCM,
    chord,
    chunk,
    format_chunk,
    log_mel,
    read_wav,
    riff,
    wav,
)

WAV = {"Accept": "audio/wav"}
WHISPER = {"feature_extractor_type": "WhisperFeatureExtractor", "sampling_rate": 16000}
WAV2VEC2 = {"do_normalize": True, "feature_size": 1, "padding_value": 0.0, "sampling_rate": 16000}
AUDIO_PROPERTIES = 4
RAMP = np.arange(-20, 20, dtype="<i2") * 1000


def echo(*shape: int | str, dtype: str = "float32") -> bytes:
    ports = [port("x", shape, dtype)], [port("y", shape, dtype)]
    return onnx_model([node("Identity", "x", "y")], *ports)


def parameters(**values: object) -> str:
    rows = (f'{{key: "{key}" value {{string_value: "{x}"}}}}' for key, x in values.items())
    return f"parameters [{', '.join(rows)}]\n"


def with_audio_properties(rate: int, channels: int) -> bytes:
    builder = flatbuffers.Builder()

    def table(slot: int, offset: int, tag: int = 0) -> int:
        builder.StartObject(4)
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        builder.PrependUint8Slot(0, tag, 0)
        return builder.EndObject()

    def list_of(offset: int) -> int:
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    builder.StartObject(2)
    builder.PrependUint32Slot(0, rate, 0)
    builder.PrependUint32Slot(1, channels, 0)
    tensor = table(3, table(1, builder.EndObject(), AUDIO_PROPERTIES))
    builder.Finish(table(3, list_of(table(2, list_of(tensor)))), file_identifier=b"M001")
    m = Model()
    m.output(m.op("RESHAPE", m.input(shape=[1, 80], name="x"), [1, 80], output_name="y"))
    m.metadata = {"TFLITE_METADATA": bytes(builder.Output())}
    return m.tflite()


def with_mask(length: int | str) -> bytes:
    nodes = [node("Cast", "attention_mask", "mask", to=1), node("Add", "x mask", "y")]
    inputs = [port("x", ["n", length]), port("attention_mask", ["n", length], "int64")]
    return onnx_model(nodes, inputs, [port("y", ["n", length])])


def stateful() -> bytes:
    """Adds each window to those before it."""
    m = Model()
    start = m.subgraph()
    m.node("CALL_ONCE", outputs=[], init_subgraph_index=start.index)
    first, handle = (g.op("VAR_HANDLE", dtype="RESOURCE", shared_name="sum") for g in (start, m))
    start.node("ASSIGN_VARIABLE", first, np.zeros(100, "f4"), outputs=[])
    before = m.op("READ_VARIABLE", handle, dtype="FP32", output_shape=[100])
    m.output(m.op("ADD", before, m.input(shape=[100], name="x")))
    m.node("ASSIGN_VARIABLE", handle, m.outputs[0], outputs=[])
    return m.tflite()


def quantised() -> bytes:
    m = Model()
    x = m.input(None, Quant(1 / 128, 3), shape=[1, 40], dtype="INT8", name="x")
    m.output(m.op("RESHAPE", x, [1, 40], output_name="y"))
    return m.tflite()


def repository_files() -> dict[str, bytes | str]:
    pair = [port("x", ["n", 100]), port("gain", ["n", 1])], [port("y", ["n", 100])]
    across = [port("x", ["n", 100])], [port("y", ["n", 100])]
    at_16k = {
        "free": echo("n", "t"),
        "line": echo("t"),
        "bare": echo(100),
        "rows": echo(1, 100),
        "planar": echo(1, 2, "t"),
        "interleaved": echo("t", 2),
        "pcm": echo(1, 40, dtype="int16"),
        "pair": onnx_model([node("Mul", "x gain", "y")], *pair),
        "across": onnx_model([node("CumSum", "x axis", "y")], *across, axis=0),
        "scores": echo(1, 4),
        "level": onnx_model([node("ReduceSum", "x", "y")], [port("x", [100])], [port("y", [1])]),
        "fixed_mask": with_mask(100),
        "free_mask": with_mask("t"),
    }
    processed = {
        "whisper": (echo("n", "bands", "frames"), WHISPER | {"chunk_length": 1}),
        "other_mel": (echo(1, 128, 50), WHISPER | {"n_fft": 512, "hop_length": 100}),
        "wav2vec2": (echo("n", "t"), WAV2VEC2),
        "padded": (echo(1, 100), WAV2VEC2),
        "masked": (echo(1, 100), WAV2VEC2 | {"return_attention_mask": True}),
        "ast": (echo(1, 100), WHISPER | {"feature_extractor_type": "ASTFeatureExtractor"}),
    }
    files: dict[str, bytes | str] = {"unsaid.onnx": echo("n", "t"), "voice.onnx": echo(1, 1, "t")}
    files["voice.onnx.json"] = json.dumps({"audio": {"sample_rate": 22050}})
    files["quantised/1/model.tflite"] = quantised()
    files["stateful/1/model.tflite"] = stateful()
    files["described.tflite"] = with_audio_properties(8000, 2)
    for name, model in at_16k.items():
        files[f"{name}/1/model.onnx"] = model
    for name in [*at_16k, "quantised", "stateful"]:
        files[f"{name}/config.pbtxt"] = parameters(sample_rate=16000)
    for name, (model, processor) in processed.items():
        files[f"{name}/1/model.onnx"] = model
        files[f"{name}/1/preprocessor_config.json"] = json.dumps(processor)
    ports = configs.tensor("input", "x", [1], kind="STRING") + configs.tensor("output", "y", [-1])
    step = configs.step("bare", {"x": "x"}, {"y": "y"})
    return files | {"chain/config.pbtxt": configs.ensemble(step, ports=ports).replace(": 8", ": 0")}


@pytest.fixture(scope="module")
def models(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return serving.put(tmp_path_factory.mktemp("sound"), repository_files())


@pytest.fixture(scope="module")
def served(models: Path) -> Iterator[rpc.Served]:
    limits = "--max-sound-samples", 50000, "--max-rows", 200, "--max-batch", 4
    with rpc.serve(models, *limits) as running:
        yield running


@pytest.fixture(scope="module")
def server(served: rpc.Served) -> Server:
    return served.http


def tensor_of(reply: Any) -> Array:
    (output,) = reply["outputs"]
    return np.array(output["data"], "f4").reshape(output["shape"])


def answer(server: Server, model: str, body: Any, query: str = "") -> Any:
    return server.post(f"/v2/models/{model}/infer{query}", body).checked().json()


def through(server: Server, model: str, body: Any, query: str = "") -> Array:
    return tensor_of(answer(server, model, body, query))


def refusal(server: Server, model: str, body: Any, query: str = "", status: int = 400) -> str:
    reply = server.post(f"/v2/models/{model}/infer{query}", body)
    assert reply.status == status, reply.body
    return str(reply.json()["error"])


def events(server: Server, model: str, body: Any, query: str = "") -> list[Any]:
    reply = server.post(f"/v2/models/{model}/infer_stream{query}", body).checked()
    *items, _ = map(json.loads, reply.body.splitlines())
    return sorted(items, key=lambda item: item["row"])


def elements(*files: bytes | str, gains: list[float] | None = None) -> Any:
    data = [x if isinstance(x, str) else {"b64": base64.b64encode(x).decode()} for x in files]
    inputs = [{"name": "x", "datatype": "BYTES", "shape": [len(files)], "data": data}]
    if gains:
        inputs.append({"name": "gain", "datatype": "FP32", "shape": [len(gains), 1], "data": gains})
    return {"inputs": inputs}


def windows_of(samples: Array, size: int = 100) -> Array:
    return np.pad(samples.astype("f4"), (0, -len(samples) % size)).reshape(-1, size)


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_pcm_of_each_width(server: Server, rng: np.random.Generator, width: int) -> None:
    full = 2 ** (8 * width - 1)
    values = np.append(rng.integers(-full, full, (30, 3)), [[-full] * 3, [full - 1] * 3], 0)
    stored = (values + 128 * (width == 1)).astype("<i4").view("u1").reshape(-1, 4)[:, :width]
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((3, width, 16000, 0, "NONE", ""))
        writer.writeframes(stored.tobytes())
    extensible = riff(
        format_chunk(PCM, 8 * width, 3, 16000, True), chunk(b"data", stored.tobytes())
    )
    big_format = chunk(
        b"fmt ", struct.pack(">HHIIHH", 1, 3, 16000, 0, 3 * width, 8 * width), order=">"
    )
    big = riff(big_format, chunk(b"data", stored[:, ::-1].tobytes(), order=">"), name=b"RIFX")
    for body in file.getvalue(), extensible, big:
        np.testing.assert_allclose(through(server, "line", body), values.mean(1) / full, atol=2e-7)


def test_floats_and_telephone_encodings(server: Server) -> None:
    def heard(tag: int, bits: int, data: bytes) -> list[float]:
        return list(through(server, "line", riff(format_chunk(tag, bits), chunk(b"data", data))))

    assert heard(FLOAT, 32, struct.pack("<2f", 0.25, -1.5)) == [0.25, -1.5]
    assert heard(FLOAT, 64, struct.pack("<2d", 0.25, -1.5)) == [0.25, -1.5]
    # The ends of the tables of G.711, in 14 and in 13 bits.
    assert heard(MU_LAW, 8, b"\xff\xfe\x80\x00") == [x / 2**13 for x in (0, 2, 8031, -8031)]
    assert heard(A_LAW, 8, b"\xd5\x55\xaa\x2a") == [x / 2**12 for x in (1, -1, 4032, -4032)]


def headers() -> dict[str, bytes]:
    form, samples = format_chunk(PCM, 16), RAMP.tobytes()
    data, tags = chunk(b"data", samples), chunk(b"LIST", b"INFOISFT\5\0\0\0Lavf\0")
    sizes = chunk(b"ds64", struct.pack("<QQQI", 0, len(samples), len(RAMP), 0))
    piped = {"ffmpeg": 2**32 - 1, "sox": 0x7FFFF000, "arecord": 2**31, "zero": 0}
    return {
        "chunks": riff(chunk(b"JUNK", bytes(28)), form, chunk(b"bext", b"odd"), tags, data, tags),
        "unpadded": riff(form, chunk(b"note", b"odd")[:-1], data),
        "format last": riff(data, form),
        "long": riff(sizes, form, chunk(b"data", samples, 2**32 - 1), tags, name=b"RF64"),
        "half a sample": riff(form, chunk(b"data", samples, 2**32 - 1), size=2**32 - 1) + b"\1",
    } | {name: riff(form, tags, chunk(b"data", samples, n), size=n) for name, n in piped.items()}


@pytest.mark.parametrize("name", headers())
def test_headers_as_programs_write_them(server: Server, name: str) -> None:
    np.testing.assert_array_equal(through(server, "line", headers()[name]), RAMP / 32768)


def damaged() -> dict[str, bytes]:
    form, data = format_chunk(PCM, 16), chunk(b"data", RAMP.tobytes())
    return {
        "cut short: it has 70 of its 80 bytes": riff(form, data)[:-10],
        "ends before its data chunk": riff(form),
        "holds no samples": riff(form, chunk(b"data", b""), chunk(b"LIST", b"INFO")),
        "lost its zero bytes": riff(form, data).replace(b"\0", b""),
        "holds ADPCM": riff(format_chunk(0x11, 4), data),
        "samples of 16 bits": riff(format_chunk(FLOAT, 16), data),
        "0 channels": riff(format_chunk(PCM, 16, 0), data),
        "at 1 Hz": riff(format_chunk(PCM, 16, 1, 1), data),
        "over 1000 chunks": riff(*[chunk(b"JUNK", b"")] * 1000, form, data),
        "sample 1 of the WAV file is not a finite": wav(np.array([0, np.nan])),
        "is MP3": b"ID3\4" + bytes(40),
        "is MP3; expected WAV": b"\xff\xfb\x90\x64" + bytes(40),
        "is FLAC": b"fLaC\0\0\0\x22" + bytes(40),
        "is Ogg": b"OggS\0\2" + bytes(40),
        "is M4A": b"\0\0\0\x1cftypM4A " + bytes(40),
        "is WebM": b"\x1a\x45\xdf\xa3\x9f" + bytes(40),
    }


@pytest.mark.parametrize("message", damaged())
def test_a_file_that_cannot_be_read_says_why(server: Server, message: str) -> None:
    assert message in refusal(server, "free", damaged()[message])


@pytest.mark.parametrize("rate", [8000, 11025, 22050, 44100, 44101, 48000, 96000])
def test_resampling_keeps_what_is_heard_and_drops_the_rest(server: Server, rate: int) -> None:
    frames = rate // 5
    too_high = chord(frames, rate, (9000,)) * (rate > 18000)
    stereo = np.stack([2 * chord(frames, rate), too_high], 1)
    (heard,) = through(server, "free", wav(stereo, rate))
    assert len(heard) == 3200
    np.testing.assert_allclose(heard[200:-200], chord(3200, 16000)[200:-200], atol=3e-5)


def test_every_way_in(server: Server) -> None:
    file, expected = wav(RAMP / 32768), [RAMP / 32768]
    text = base64.b64encode(file).decode()
    field = b'--b\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n'
    form = field % (b"id", b"caffeine") + field % (b"sample_rate", b"16000") + field % (b"x", file)
    kind = {"Content-Type": "multipart/form-data; boundary=b"}
    reply = server.post("/v2/models/unsaid/infer", form + b"--b--\r\n", kind).checked().json()
    assert reply["id"] == "caffeine" and "windows" not in reply
    predicted = server.post("/v1/models/free:predict", {"instances": [{"b64": text}]}).checked()
    for result in (
        tensor_of(reply),
        through(server, "free", elements(file)),
        through(server, "free", elements("data:audio/wav;base64," + text)),
        through(server, "free", elements("data:application/octet-stream;base64," + text)),
        server.infer("free", [strings(np.array([file], object))])[0],
        np.array(predicted.json()["predictions"], "f4"),
    ):
        np.testing.assert_array_equal(result, expected)
    assert "expected a WAV file" in refusal(server, "free", elements("https://example.com/a.wav"))


def test_channels_and_types_follow_the_input(server: Server) -> None:
    stereo = np.stack([RAMP, RAMP[::-1]], 1) / 32768
    np.testing.assert_array_equal(through(server, "planar", wav(stereo)), [stereo.T])
    np.testing.assert_array_equal(through(server, "interleaved", wav(stereo)), stereo)
    np.testing.assert_array_equal(
        through(server, "planar", wav(stereo[:, 0])), [[RAMP / 32768] * 2]
    )
    np.testing.assert_array_equal(through(server, "pcm", wav(RAMP / 32768)), [RAMP])
    stored = through(server, "quantised", wav(RAMP / 32768))
    np.testing.assert_array_equal(stored, [np.rint(RAMP / 256) + 3])
    apart = np.stack([chord(4410, 44100), chord(4410, 44100, (500,))], 1)
    expected = [chord(1600, 16000)[200:-200], chord(1600, 16000, (500,))[200:-200]]
    heard = through(server, "planar", wav(apart, 44100))
    np.testing.assert_allclose(heard[0, :, 200:-200], expected, atol=3e-5)
    assert "FP32 [-1,4] takes no waveform" in refusal(server, "scores", wav(stereo))


@pytest.mark.parametrize("model", ["bare", "rows", "across"])
def test_long_sounds_run_window_by_window(server: Server, model: str) -> None:
    long, short = chord(1250, 16000), chord(100, 16000, (700,))
    reply = answer(server, model, elements(wav(long), wav(short)))
    expected = np.concatenate([windows_of(long), windows_of(short)])
    np.testing.assert_array_equal(tensor_of(reply), expected)
    assert reply["windows"][-3:] == [
        {"file": 0, "start": 1100 / 16000, "end": 1200 / 16000},
        {"file": 0, "start": 1200 / 16000, "end": 1250 / 16000},
        {"file": 1, "start": 0, "end": 100 / 16000},
    ]
    (best,) = answer(server, model, wav(long), "?top=1")["outputs"]
    assert best["indices"] == list(windows_of(long).argmax(1))
    assert through(server, model, wav(short)).shape == ((100,) if model == "bare" else (1, 100))


def test_windows_share_state_only_in_a_sequence(server: Server) -> None:
    windows = np.random.default_rng(0).integers(-8, 8, (11, 100)) / 8
    file, whole = wav(windows.ravel()), "?sequence_id=1&sequence_start&sequence_end"
    np.testing.assert_array_equal(through(server, "stateful", file), windows)
    np.testing.assert_array_equal(through(server, "stateful", file, whole), windows.cumsum(0))
    streamed = [tensor_of(item) for item in events(server, "stateful", file, whole)]
    np.testing.assert_array_equal(streamed, windows.cumsum(0))


def test_an_attention_mask_is_made(server: Server) -> None:
    samples = np.tile(RAMP, 6) / 32768
    np.testing.assert_array_equal(through(server, "free_mask", wav(samples)), [samples + 1])
    np.testing.assert_array_equal(
        through(server, "fixed_mask", wav(samples)), windows_of(samples + 1)
    )
    streamed = [tensor_of(item)[0] for item in events(server, "fixed_mask", wav(samples))]
    np.testing.assert_array_equal(streamed, windows_of(samples + 1))
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [0, 0]}
    assert "'attention_mask'" in refusal(server, "free_mask", {"inputs": [tensor]})


def test_a_windows_probability_is_its_own(server: Server) -> None:
    samples = np.repeat([0.01, -0.02, 0.03], 100)
    alone = [through(server, "level", wav(x), "?softmax")[0] for x in windows_of(samples)]
    assert list(through(server, "level", wav(samples), "?softmax")) == alone


def test_over_grpc(served: rpc.Served) -> None:
    files = strings(np.array([wav(chord(250, 16000))], object))
    for typed in False, True:
        response = served.triton.ModelInfer(rpc.infer_request("bare", typed=typed, x=files))
        assert list(response.outputs[0].shape) == [3, 100]
        assert rpc.floats(response) == list(windows_of(chord(250, 16000)).flat)


def test_tflite_metadata_gives_the_rate_and_channels(server: Server) -> None:
    stereo = np.stack([RAMP, RAMP[::-1]], 1) / 32768
    np.testing.assert_array_equal(through(server, "described", wav(stereo, 8000)), [stereo.ravel()])


def test_flags_and_variables_replace_what_is_declared(serve: Serve, models: Path) -> None:
    flags = "--load-model", "ast,wav2vec2,voice", "--sound-features", "waveform"
    variables = {"TENSORD_SAMPLE_RATE": "8000", "TENSORD_OUTPUT_SAMPLE_RATE": "44100"}
    server, samples = serve(models, *flags, env=variables), chord(100, 8000).astype("f4")
    for model in "ast", "wav2vec2":
        np.testing.assert_array_equal(through(server, model, wav(samples, 8000)), [samples])
    assert read_wav(server.post("/v2/models/voice/infer", wav(samples), WAV).body)[1] == 44100


def test_a_speech_models_folder_is_not_taken_for_text(tmp_path: Path) -> None:
    files = {
        "config.json": "{}",
        "tokenizer.json": "{}",
        "onnx/encoder_model.onnx": echo(1, 80, 10),
    }
    files |= {"preprocessor_config.json": json.dumps(WHISPER), "a.wav": wav(chord(1600, 16000))}
    reply = json.loads(tensord("run", serving.put(tmp_path, files), tmp_path / "a.wav").stdout)
    np.testing.assert_allclose(tensor_of(reply), [log_mel(chord(1600, 16000))], atol=1e-4)


def test_an_ensemble_passes_a_file_on(server: Server) -> None:
    request = elements(wav(chord(250, 16000)))
    np.testing.assert_array_equal(through(server, "chain", request), windows_of(chord(250, 16000)))


def test_other_inputs_go_to_each_window_or_row(server: Server) -> None:
    long, short = chord(250, 16000), chord(90, 16000)
    request = elements(wav(long), gains=[2])
    np.testing.assert_array_equal(through(server, "pair", request), 2 * windows_of(long))
    streamed = np.concatenate([tensor_of(item) for item in events(server, "pair", request)])
    np.testing.assert_array_equal(streamed, 2 * windows_of(long))
    request = elements(wav(short), wav(short), gains=[2, 4])
    np.testing.assert_array_equal(through(server, "pair", request), windows_of(short) * [[2], [4]])
    request = elements(wav(short), wav(long), gains=[2, 4])
    assert "unless it is the only one" in refusal(server, "pair", request)
    first, second = events(server, "pair", request)
    np.testing.assert_array_equal(tensor_of(first), 2 * windows_of(short))
    assert "longer than the input's" in second["error"]


@pytest.mark.parametrize("rate", [8000, 16000, 44100, 48000])
def test_a_stream_has_the_windows_of_the_whole(server: Server, rate: int) -> None:
    file = wav(chord(rate // 16, rate), rate)
    whole, items = answer(server, "bare", file), events(server, "bare", file)
    assert [item["windows"] for item in items] == [[window] for window in whole["windows"]]
    np.testing.assert_array_equal([tensor_of(item) for item in items], tensor_of(whole))


def test_sounds_of_a_stream_are_each_alone(server: Server) -> None:
    request = elements(wav(chord(30, 16000)), b"fLaC\0", wav(chord(50, 16000)))
    first, second, third = events(server, "free", request)
    assert (tensor_of(first).shape, tensor_of(third).shape) == ((1, 30), (1, 50))
    assert "is FLAC" in second["error"]
    assert "sound 1: the file is FLAC" in refusal(server, "free", request)
    unequal = elements(wav(chord(30, 16000)), wav(chord(50, 16000)))
    assert "differ in length" in refusal(server, "free", unequal)
    assert through(server, "free", elements(*[wav(chord(30, 16000))] * 2)).shape == (2, 30)


def test_normalising(server: Server) -> None:
    def normalised(x: Array) -> Array:
        return np.asarray((x - x.mean()) / np.sqrt(x.var() + 1e-7))

    samples = chord(130, 16000) / 50 + 0.01
    padded = [normalised(window) for window in windows_of(samples)]
    masked = windows_of(np.append(normalised(samples[:100]), normalised(samples[100:])))
    for model, expected in (
        ("wav2vec2", [normalised(samples)]),
        ("padded", padded),
        ("masked", masked),
    ):
        np.testing.assert_allclose(through(server, model, wav(samples)), expected, atol=1e-5)


def test_log_mel_features(server: Server, rng: np.random.Generator) -> None:
    samples = chord(21000, 16000) + rng.normal(0, 0.01, 21000)
    expected = [log_mel(window) for window in windows_of(samples, 16000)]
    np.testing.assert_allclose(through(server, "whisper", wav(samples)), expected, atol=1e-4)
    expected = [log_mel(samples[:5000], 128, 512, 100)]
    np.testing.assert_allclose(
        through(server, "other_mel", wav(samples[:5000])), expected, atol=1e-4
    )
    assert (through(server, "whisper", wav(np.zeros(10))) == -1.5).all()
    assert "not those of ASTFeatureExtractor" in refusal(server, "ast", wav(samples))


def test_a_rate_must_come_from_somewhere(server: Server) -> None:
    file = wav(chord(160, 16000))
    message = refusal(server, "unsaid", file)
    assert all(way in message for way in ("--sample-rate", "config.pbtxt", "?sample_rate="))
    assert through(server, "unsaid", file, "?sample_rate=8000").shape == (1, 80)
    assert "has 16000, from its config.pbtxt" in refusal(server, "free", file, "?sample_rate=8000")
    assert "hertz" in refusal(server, "unsaid", file, "?sample_rate=0")


def test_limits(server: Server) -> None:
    def silence(frames: int, rate: int) -> bytes:
        return riff(format_chunk(PCM, 8, 1, rate), chunk(b"data", bytes(frames)))

    for file in silence(50001, 48000), silence(400, 100):
        assert "--max-sound-samples" in refusal(server, "free", file, status=413)
    assert "201 windows" in refusal(server, "bare", silence(20001, 16000), status=413)


def test_a_waveform_comes_back_as_a_file(server: Server) -> None:
    def fetched(model: str, body: Any, query: str = "") -> tuple[list[list[int]], int]:
        reply = server.post(f"/v2/models/{model}/infer{query}", body, WAV).checked()
        assert reply.headers["Content-Type"] == "audio/wav"
        samples, rate = read_wav(reply.body)
        return samples.T.tolist(), rate

    def values(*shape: int) -> Any:
        data = [0, 0.5, -0.25, 1, -1, 7, -7, float("nan"), 1.4 / 32768, 0] * shape[0]
        return {"inputs": [{"name": "x", "datatype": "FP32", "shape": shape, "data": data}]}

    expected = [[0, 16384, -8192, 32767, -32768, 32767, -32768, 0, 1, 0]]
    assert fetched("voice", values(1, 1, 10)) == (expected, 22050)
    for option in "?output_sample_rate=24000", "?sample_rate=24000":
        assert fetched("unsaid", values(1, 10), option) == (expected, 24000)
    long = np.tile(RAMP, 6)
    for model in "bare", "rows", "line", "pcm":
        assert fetched(model, wav(long / 32768)) == ([list(long)], 16000)
    assert fetched("quantised", wav(np.full(40, 0.5))) == ([[16384] * 40], 16000)
    stereo = np.stack([RAMP, RAMP[::-1]])
    for model in "planar", "interleaved":
        assert fetched(model, wav(stereo.T / 32768)) == (stereo.tolist(), 16000)
    for model, body, message in (
        ("unsaid", values(1, 10), "--output-sample-rate"),
        ("free", values(2, 10), "holds one sound"),
        ("rows", elements(wav(long / 32768), wav(long / 32768)), "holds one sound"),
        ("whisper", wav(long / 32768), "no waveform"),
    ):
        reply = server.post(f"/v2/models/{model}/infer", body, WAV)
        assert reply.status == 400 and message in reply.json()["error"]


def test_the_run_command(models: Path, tmp_path: Path) -> None:
    long = np.tile(RAMP, 3)
    (tmp_path / "a.wav").write_bytes(wav(long / 32768, 100))
    words = "run", models / "bare" / "1" / "model.onnx", "a.wav", "--sample-rate", 100
    lines = tensord(*words, "--top", 1, cwd=tmp_path).stdout.splitlines()
    assert lines[::2] == ["a.wav, 0 to 1 s", "a.wav, 1 to 1.2 s"]
    assert [line.split() for line in lines[1::2]] == [["0.5798", "39"], ["0.5798", "19"]]
    assert tensord(*words, "--wav", "out", cwd=tmp_path).stdout == "a.wav -> out/a.y.wav\n"
    samples, rate = read_wav((tmp_path / "out" / "a.y.wav").read_bytes())
    assert (list(samples.flat), rate) == (list(long), 100)
    assert "[100]" in tensord("bench", *words[1:], "--runs", 1, cwd=tmp_path).stdout


def test_yamnet_hears_48_khz_stereo_as_it_does_its_own_rate(
    serve: Serve, real_models: Path
) -> None:
    def sounds(rate: int) -> Array:
        """A tone, a siren and a ringing telephone, each for one window."""
        time = np.arange(rate * 39 // 40) / rate
        siren = np.sin(2 * np.pi * 900 * time + 120 * np.sin(2 * np.pi * 3 * time))
        ring = (np.sin(2 * np.pi * 440 * time) + np.sin(2 * np.pi * 480 * time)) / 2
        hum = sum(np.sin(2 * np.pi * hertz * time + hertz) for hertz in range(37, 7000, 131)) / 2000
        return np.stack([np.sin(2 * np.pi * 1000 * time), siren, ring]) / 2 + hum

    path, both = real_models / "yamnet_int8.tflite", sounds(48000).ravel()
    apart = chord(len(both), 48000) / 2
    reply = answer(serve(path), path.stem, wav(np.stack([both + apart, both - apart], 1), 48000))
    expected = np.concatenate([run_litert(path, [x.astype("f4")])[0] for x in sounds(16000)])
    assert list(tensor_of(reply).argmax(1)) == list(expected.argmax(1))
    assert len(set(expected.argmax(1))) > 1
