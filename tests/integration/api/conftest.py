"""One server for the protocol tests. Its models return what they are given."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from tests import support
from tests.support import Model, Quant, Server

TYPES = "BOOL UINT8 INT8 UINT16 INT16 UINT32 INT32 UINT64 INT64 FP16 FP32 FP64 BYTES"
SCALED = """parameters [{key: "mean" value {string_value: "10, 20, 30"}},
                        {key: "std" value {string_value: "2,4,8"}}]"""
RAW = 'parameters {key: "std" value {string_value: "1"}}'


def echo(dtype: str, shape: Sequence[int], quant: Quant | None = None, output: str = "y") -> Model:
    m = Model()
    free = [axis for axis, size in enumerate(shape) if size < 0]
    x = m.input(None, quant, shape=[abs(n) for n in shape], dtype=dtype, free_axes=free, name="x")
    m.output(m.op("TRANSPOSE", x, m.constant(range(len(shape)), dtype="INT32"), output_name=output))
    return m


def pair() -> Model:
    m = Model()
    a, b = m.input(shape=[1, 2], name="a:0"), m.input(shape=[1, 2], name="b:0")
    m.output(m.op("ADD", a, b, output_name="add:0"), m.op("SUB", a, b, output_name="sub:0"))
    m.signature("serving_default", ["a", "b"], ["sum", "difference"])
    other = m.subgraph()
    other.output(other.op("NEG", other.input(shape=[3])))
    m.signature("negate", ["n"], ["minus"], other)
    return m


def fill_repository(folder: Path) -> None:
    models = {name: (echo(name, [1, 3]), "") for name in TYPES.split()} | {
        "pair": (pair(), ""),
        "blob": (echo("BYTES", [1], output="y_bytes"), ""),
        "free": (echo("FP32", [2, -1]), ""),
        "quantised": (echo("INT8", [1, 4], Quant(0.5, -3)), ""),
        "classes": (echo("FP32", [1, 4]), 'output [{name: "y" label_filename: "labels.txt"}]'),
        "rgb": (echo("UINT8", [1, 12, 16, 3]), ""),
        "rgba": (echo("UINT8", [1, 12, 16, 4]), ""),
        "grey": (echo("UINT8", [1, 12, 16]), ""),
        "any_size": (echo("UINT8", [1, -1, -1, 3]), ""),
        "signed": (echo("INT8", [1, 12, 16, 3], Quant(0.1, 5)), ""),
        "signed_scaled": (echo("INT8", [1, 12, 16, 3], Quant(0.7, 5)), SCALED),
        "planar": (echo("FP32", [1, 3, 12, 16]), SCALED),
        "half": (echo("FP16", [1, 12, 16, 3]), RAW),
        "unscaled": (echo("FP32", [1, 12, 16, 3]), ""),
    }
    for name, (model, config) in models.items():
        model.save(folder / name / "1" / "model.tflite")
        if config:
            (folder / name / "config.pbtxt").write_text(config)
    (folder / "classes" / "labels.txt").write_text('cat\n\n"dog": <b>\nbär\n')


@pytest.fixture(scope="session")
def repository(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("repository")
    fill_repository(folder)
    return folder


@pytest.fixture(scope="session")
def server(repository: Path) -> Iterator[Server]:
    with support.serve(repository, "--model-control") as running:
        yield running
