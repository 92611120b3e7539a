"""Normalisation and labels that are embedded in a TFLite file."""

import io
import json
import subprocess
import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from PIL import Image

from tests.support import Model, Serve
from tests.support.commands import tensord
from tests.support.server import tool

NORMALISATION, DESCRIPTIONS, AXIS_LABELS = 1, 1, 2


def metadata(mean: list[float], std: list[float]) -> bytes:
    builder = flatbuffers.Builder()

    def table(offsets: dict[int, int], tags: dict[int, int] | None = None) -> int:
        builder.StartObject(8)
        for slot, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, tag in (tags or {}).items():
            builder.PrependUint8Slot(slot, tag, 0)
        return builder.EndObject()

    def tables(*offsets: int) -> int:
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def file(name: str, kind: int) -> int:
        return table({0: builder.CreateString(name)}, {2: kind})

    options = table(dict(enumerate(builder.CreateNumpyVector(np.float32(x)) for x in (mean, std))))
    image = table({4: tables(table({1: options}, {0: NORMALISATION}))})
    files = file("about", DESCRIPTIONS), file("english", AXIS_LABELS), file("german", AXIS_LABELS)
    subgraph = table({2: tables(image), 3: tables(table({6: tables(*files)}))})
    builder.Finish(table({3: tables(subgraph)}), file_identifier=b"M001")
    return bytes(builder.Output())


def save_model(path: Path, compression: int) -> Path:
    """Its three scores are the channels of its one pixel."""
    m = Model()
    m.output(m.op("RESHAPE", m.input(shape=[1, 1, 1, 3]), [1, 3]))
    m.metadata = {"other": b"1.5", "TFLITE_METADATA": metadata([10, 20, 30], [4])}
    with zipfile.ZipFile(m.save(path), "a", compression) as archive:
        archive.writestr("german", "rot\ngrün\nblau\n")
        archive.writestr("english", "red\ngreen\nblue\n")
        archive.writestr("about", "a\nb\nc\n")
    return path


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_image_is_normalised_and_labelled(
    serve: Serve, tmp_path: Path, compression: int
) -> None:
    server = serve(save_model(tmp_path / "m.tflite", compression))
    png = io.BytesIO()
    Image.new("RGB", (1, 1), (50, 100, 34)).save(png, "PNG")
    reply = server.post("/v2/models/m/infer?top=3", png.getvalue(), {"Content-Type": "image/png"})
    (output,) = reply.checked().json()["outputs"]
    assert (output["labels"], output["data"]) == (["green", "red", "blue"], [20, 10, 1])


def test_a_model_loads_without_its_archive(tmp_path: Path) -> None:
    path = save_model(tmp_path / "m.tflite", zipfile.ZIP_STORED)
    content = path.read_bytes()
    cuts_accepted = int(subprocess.check_output([tool("damage_model"), path]).split()[0])
    assert 0 <= cuts_accepted - (len(content) - content.index(b"PK\3\4")) <= 3  # Padding.


def test_labels_that_cannot_be_read_get_a_warning(serve: Serve, tmp_path: Path) -> None:
    whole = save_model(tmp_path / "whole.tflite", zipfile.ZIP_STORED)
    content = whole.read_bytes()
    model, archive = content[: content.index(b"PK\3\4")], content[content.index(b"PK\3\4") :]
    faults = {
        "none": (b"", "missing or cut off"),
        "half": (archive[: len(archive) // 2], "missing or cut off"),
        "nearly": (archive[:-1], "missing or cut off"),
        "renamed": (archive.replace(b"english", b"spanish"), "lacks it"),
        "changed": (archive.replace(b"green", b"brown"), "damaged"),
    }
    for name, (rest, _) in faults.items():
        (tmp_path / f"{name}.tflite").write_bytes(model + rest)
    log = serve(tmp_path).log
    for name, (_, fault) in faults.items():
        path = tmp_path / f"{name}.tflite"
        warning = json.loads(tensord("inspect", path, "--json").stdout)["warning"]
        assert "'english'" in warning and fault in warning and f"{name}: {warning}" in log
        assert f"Warning: {warning}" in tensord("inspect", path).stdout
    assert "whole: its" not in log and "Warning" not in tensord("inspect", whole).stdout

    (tmp_path / "labels.txt").write_text("a\nb\nc\n")
    assert "english" not in serve(tmp_path, "--labels", tmp_path / "labels.txt").log
