"""Odd images decode as Pillow decodes them, and those that lack pixels are refused."""

import io
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests import support
from tests.support import Array, Server

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8))
END = b"\xff\xd9"
CODINGS: dict[str, dict[str, Any]] = {
    "baseline": {},
    "restarts": {"restart_marker_blocks": 2},
    "progressive": {"progressive": True},
    "progressive with restarts": {"progressive": True, "restart_marker_rows": 1},
}


def before(marker: bytes, extra: bytes) -> Callable[[bytes], bytes]:
    return lambda file: file.replace(marker, extra + marker, 1)


JPEG_ODDITIES: dict[str, Callable[[bytes], bytes]] = {
    "none": lambda file: file,
    "stray bytes": before(b"\xff\xe1", b"\0\1\2"),
    "fill bytes": before(b"\xff\xe1", b"\xff\xff"),
    "XMP first": before(b"\xff\xe1", b"\xff\xe1\0\6http"),
    "an empty segment": before(b"\xff\xe1", b"\xff\xe1\0\2"),
    "JFIF 2": lambda file: file.replace(b"JFIF\0\1", b"JFIF\0\2"),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    folder = tmp_path_factory.mktemp("images")
    for name, channels in ("RGB", 3), ("RGBA", 4):
        port = f'{{"name": "x", "datatype": "UINT8", "shape": [1, -1, -1, {channels}]}}'
        (folder / f"{name}.json").write_text(
            f'{{"tensord_graph": 1, "inputs": [{port}], "outputs": ["x"]}}'
        )
    with support.serve(folder) as running:
        yield running


def decoded(server: Server, file: bytes, mode: str = "RGB") -> Array | str:
    """The pixels, or the reason for a refusal."""
    reply = server.post(f"/v2/models/{mode}/infer", file, {"Content-Type": "image/jpeg"})
    if reply.status == 400:
        return str(reply.json()["error"])
    (output,) = reply.checked().json()["outputs"]
    return np.reshape(output["data"], output["shape"][1:])


def assert_decodes(server: Server, file: bytes, like: bytes, mode: str = "RGB") -> None:
    pixels = decoded(server, file, mode)
    assert not isinstance(pixels, str), pixels
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(like))).convert(mode)
    np.testing.assert_allclose(pixels, np.asarray(expected), atol=like.startswith(b"\xff"))


def turned() -> Image.Exif:
    exif = Image.Exif()
    exif[0x112] = 6
    return exif


def saved(form: str, image: Image.Image = NOISE, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


@pytest.mark.parametrize("oddity", JPEG_ODDITIES)
@pytest.mark.parametrize("coding", CODINGS)
def test_a_jpeg_needs_every_pixel_and_no_more(server: Server, coding: str, oddity: str) -> None:
    file = JPEG_ODDITIES[oddity](saved("JPEG", exif=turned(), **CODINGS[coding]))
    data = file.removesuffix(END)
    for ending in END, b"", END[:1], bytes(500), b"\xff" * 9, END + b"more", b"\xff\xfe\0\x20cut":
        assert_decodes(server, data + ending, like=file)

    # A cut at a marker leaves whole scans or restart intervals, and is the hardest to notice.
    markers = [found.start() for found in re.finditer(rb"\xff[\xc4\xd0-\xd7\xda]", data)]
    cuts = {*range(20, len(data), 197), len(data) - 3, *(at + n for at in markers for n in (0, 2))}
    for cut in sorted(cuts):
        for padding in b"", bytes(len(data) - cut + 5000):
            refusal = decoded(server, data[:cut] + padding)
            assert isinstance(refusal, str) and "JPEG file" in refusal, (cut, len(padding))


@pytest.mark.parametrize("oddity", JPEG_ODDITIES)
def test_an_end_marker_does_not_mend_a_jpeg(server: Server, oddity: str) -> None:
    file = JPEG_ODDITIES[oddity](saved("JPEG", exif=turned(), **CODINGS["restarts"]))
    second, third = file.index(b"\xff\xd1"), file.index(b"\xff\xd2")
    for damaged in file[: second + 40] + END, file[:second] + END, file[:second] + file[third:]:
        assert "JPEG file cannot be read" in str(decoded(server, damaged))


def test_a_jpeg_of_countless_scans_is_refused(server: Server) -> None:
    file = saved("JPEG", NOISE.convert("L"), progressive=True)
    start = file.index(b"\xff\xda")
    scan = bytearray(file[start : file.index(b"\xff\xc4", start)])
    scan[9] = 0  # With no bits left to refine, the scan may be repeated.
    assert "more than 500 scans" in str(decoded(server, file[:start] + scan * 600 + END))


def chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def with_chunks(file: bytes, chunks: bytes, ahead_of: bytes) -> bytes:
    at = file.index(ahead_of) - 4
    return file[:at] + chunks + file[at:]


PNG_ODDITIES = {
    "1,500 texts": chunk(b"tEXt", b"key\0value") * 1500,
    "1,500 private chunks": chunk(b"prVt", b"x") * 1500,
    "a huge text": chunk(b"tEXt", b"key\0" + b"x" * 9_000_000),
    "a text with no key": chunk(b"tEXt", b""),
    "a text that does not inflate": chunk(b"zTXt", b"key\0\0junk"),
    "a text with a bad checksum": chunk(b"tEXt", b"key\0value")[:-4] + bytes(4),
    "an empty eXIf": chunk(b"eXIf", b""),
    "an eXIf of junk": chunk(b"eXIf", b"junk") * 2,
    "a bad profile": chunk(b"iCCP", b"name\0\0" + zlib.compress(b"junk")),
    "gammas": chunk(b"gAMA", bytes(4)) + chunk(b"gAMA", struct.pack(">I", 20000)),
    "wrong lengths": b"".join(chunk(kind, b"x") for kind in (b"pHYs", b"tIME", b"bKGD", b"tRNS")),
}


@pytest.mark.parametrize("oddity", PNG_ODDITIES)
def test_ancillary_chunks_change_no_pixel(server: Server, oddity: str) -> None:
    file = saved("PNG")
    for ahead_of in b"IDAT", b"IEND":
        assert_decodes(server, with_chunks(file, PNG_ODDITIES[oddity], ahead_of), like=file)


def test_a_png_is_turned_wherever_its_exif_lies(server: Server) -> None:
    exif = turned().tobytes()
    for data in exif, exif.removeprefix(b"Exif\0\0"):
        for ahead_of in b"IDAT", b"IEND":
            file = with_chunks(saved("PNG"), chunk(b"eXIf", data), ahead_of)
            assert_decodes(server, file, like=saved("PNG", exif=turned()))


def test_a_png_needs_every_pixel_and_no_more(server: Server) -> None:
    file = saved("PNG")
    for whole in file[:-12], file + b"more":
        assert_decodes(server, whole, like=file)
    middle = len(file) // 2
    flipped = file[:middle] + bytes([file[middle] ^ 1]) + file[middle + 1 :]
    for damaged in (
        flipped,
        file[:middle],
        file[:middle] + bytes(middle),
        file[:middle] + file[-12:],
    ):
        assert "PNG file" in str(decoded(server, damaged))


def interlaced(pixels: Array) -> bytes:
    """Of 16-bit RGB. Pillow writes neither."""
    passes = (0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)
    rows = [row for y, x, dy, dx in (*passes, (1, 0, 2, 1)) for row in pixels[y::dy, x::dx]]
    data = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in rows))
    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, 2, 0, 0, 1)
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    )


@pytest.mark.filterwarnings("ignore:Palette images with Transparency")
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_depths_interlacing_and_transparency(
    server: Server, rng: np.random.Generator, mode: str
) -> None:
    for file in (
        interlaced(rng.integers(0, 65536, (13, 21, 3))),
        saved("PNG", NOISE.quantize(4), bits=2, transparency=bytes([0, 100])),
        saved("PNG", NOISE.convert("L"), transparency=128),
        saved("PNG", transparency=NOISE.getpixel((3, 3))),
    ):
        assert_decodes(server, file, like=file, mode=mode)
