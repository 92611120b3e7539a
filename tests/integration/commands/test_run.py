"""tensord run."""

import json
import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support import BINARY, Model, run_litert
from tests.support.commands import convolver, subtracter, tensord
from tests.support.server import ROOT


@pytest.fixture
def colours(tmp_path: Path) -> Path:
    """A folder with a model that scores an image's three channels, their labels and two images."""
    m = Model()
    image = m.input(shape=[1, 4, 4, 3], name="image")
    m.output(m.op("MEAN", image, np.array([1, 2], np.int32), output_name="scores"))
    m.save(tmp_path / "m.tflite")
    (tmp_path / "labels.txt").write_text("red\ngreen\x1b[2J\nblue\n")
    Image.new("RGB", (9, 7), (200, 100, 0)).save(tmp_path / "orange.png")
    Image.new("RGB", (9, 7), (0, 50, 150)).save(tmp_path / "navy.png")
    return tmp_path


PIXELS = ("--labels", "labels.txt", "--mean", 0, "--std", 200)


def test_images_get_their_labels_and_a_bad_file_stops_no_other(colours: Path) -> None:
    (colours / "old.bmp").write_bytes(b"BM\0\0")
    files = ("orange.png", "old.bmp", "gone.png", "navy.png")
    done = tensord("run", "m.tflite", *files, *PIXELS, "--top", 2, cwd=colours, code=1)
    assert done.stdout.splitlines() == [
        "orange.png",
        "  1.0000  0  red",
        "  0.5000  1  green?[2J",
        "navy.png",
        "  0.7500  2  blue",
        "  0.2500  1  green?[2J",
    ]
    bad, gone, summary = done.stderr.splitlines()
    assert "old.bmp: expected" in bad and "JPEG, PNG or NPY" in bad
    assert "gone.png: No such file" in gone
    assert summary.endswith("2 of 4 files failed")


def test_json_is_a_line_for_each_file(colours: Path) -> None:
    done = tensord("run", "m.tflite", "orange.png", "navy.png", *PIXELS, "--json", cwd=colours)
    replies = [json.loads(line) for line in done.stdout.splitlines()]
    assert [reply["id"] for reply in replies] == ["orange.png", "navy.png"]
    scores = [reply["outputs"][0]["data"] for reply in replies]
    np.testing.assert_allclose(scores, [[1, 0.5, 0], [0, 0.25, 0.75]], atol=1e-6)
    assert done.stderr == ""


def test_a_terminal_shows_progress(colours: Path) -> None:
    screen, terminal = pty.openpty()
    command = [BINARY, "run", "m.tflite", "orange.png", "navy.png", *map(str, PIXELS)]
    subprocess.run(command, cwd=colours, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as reader, pytest.raises(OSError, match="Input/output"):
        while True:
            shown += reader.read(4096)
    assert b"[" + b"#" * 15 + b" " * 15 + b"] 1/2" in shown and shown.endswith(b"\r\x1b[K")


def test_flags_win_over_the_form_that_a_request_asks_for() -> None:
    request = json.loads((ROOT / "server/demo/request.json").read_text())
    request["parameters"] = {"binary_data_output": True}
    done = tensord("run", "digits", "-", "--top", 1, stdin=json.dumps(request))
    assert done.stdout.split()[2:] == ["7", "seven"]
    done = tensord("run", "digits", "-", "--json", stdin=json.dumps(request))
    assert json.loads(done.stdout)["outputs"][0]["data"][0].endswith(":7:seven")


def test_named_inputs_and_chosen_outputs(tmp_path: Path, rng: np.random.Generator) -> None:
    subtracter().save(tmp_path / "m.tflite")
    a, b = rng.normal(size=(2, 3, 5)).astype("f4")
    np.save(tmp_path / "x.npy", a)
    np.save(tmp_path / "y.npy", b.astype("f8"))
    tensord("run", "m.tflite", "b=y.npy", "a=x.npy", "--npy", "out", cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "out/y.difference.npy"), a - b)
    np.testing.assert_array_equal(np.load(tmp_path / "out/y.product.npy"), a * b)
    done = tensord("run", "m.tflite", "a=x.npy", "b=y.npy", "--output", "product", cwd=tmp_path)
    assert [output["name"] for output in json.loads(done.stdout)["outputs"]] == ["product"]
    assert "'b'" in tensord("run", "m.tflite", "a=x.npy", cwd=tmp_path, code=1).stderr


def test_files_of_one_name_keep_their_own_results(tmp_path: Path, rng: np.random.Generator) -> None:
    model = convolver(rng)
    model.save(tmp_path / "m.tflite")
    inputs = rng.integers(-128, 128, (2, 1, 8, 8, 3), dtype=np.int8)
    for folder, value in zip(("a", "k=v"), inputs, strict=True):
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / "x.npy", value)
    words = ("a/x.npy", "k=v/x.npy", "--npy", "out", "--exact", "--dequantize")
    lines = tensord("run", "m.tflite", *words, cwd=tmp_path).stdout.splitlines()
    assert lines == ["a/x.npy -> out/x.features.npy", "k=v/x.npy -> out/x.features-2.npy"]
    for line, value in zip(lines, inputs, strict=True):
        expected = (run_litert(model, [value])[0].astype("f4") - 3) * 128
        np.testing.assert_array_equal(np.load(tmp_path / line.split()[-1]), expected)


def test_a_dump_holds_every_tensor_of_the_file(tmp_path: Path, rng: np.random.Generator) -> None:
    model = convolver(rng)
    model.save(tmp_path / "m.tflite")
    np.save(tmp_path / "x.npy", model.inputs[0].example)
    tensord("run", "m.tflite", "x.npy", "--dump", "dump", "--exact", cwd=tmp_path)
    index = [json.loads(line) for line in (tmp_path / "dump/index.jsonl").read_text().splitlines()]
    assert [entry["op"] for entry in index] == ["input", "PAD", "CONV_2D", "RELU"]
    assert (index[2]["name"], index[2]["scale"], index[2]["zero_point"]) == ("conv/out:0", 128, 3)
    model.outputs = [node.outputs[0] for node in model.nodes]
    for entry, expected in zip(index, [model.inputs[0].example, *run_litert(model)], strict=True):
        np.testing.assert_array_equal(np.load(tmp_path / "dump" / entry["file"]), expected)


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("m.tflite", 2, "at least one input"),
        ("m.tflite navy.png a=navy.png", 2, "NAME=FILE"),
        ("m.tflite navy.png orange.png --dump d", 2, "one run"),
        ("m.tflite navy.png --npy d --top 1", 2, "--npy"),
        ("m.tflite navy.png --lables x", 2, "did you mean --labels?"),
        (". navy.png", 1, "is a folder"),
        ("m navy.png", 1, "did you mean m.tflite?"),
        ("m.tflit navy.png", 1, "did you mean m.tflite?"),
        ("m.tflite navy.png", 1, "mean"),
        ("m.tflite navy.png --signature other", 1, "expected 'serving_default'"),
        ("m.tflite navy.png --max-body 10", 1, "--max-body"),
        ("m.tflite /dev/zero --max-body 1M", 1, "--max-body"),
        ("m.tflite navy.png --std 1 --npy navy.png", 1, "cannot write"),
        ("m.tflite navy.png --std 1 --dump no/such", 1, "cannot make no/such"),
    ],
)
def test_mistakes(colours: Path, words: str, code: int, message: str) -> None:
    assert message in tensord("run", *words.split(), cwd=colours, code=code).stderr
