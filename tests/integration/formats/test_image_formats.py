"""WebP, GIF and BMP files decode as Pillow decodes them, and other formats are named."""

import base64
import io
import struct
from collections.abc import Iterator

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests import support
from tests.support import Array, Server
from tests.support.images import bmp, saved, turned

RNG = np.random.default_rng(0)
CLEAR = Image.fromarray(RNG.integers(0, 256, (18, 21, 4), np.uint8))
NOISE = CLEAR.convert("RGB")
MORE = {"save_all": True, "append_images": [ImageOps.mirror(NOISE)]}
PALETTE = RNG.bytes(64)
INSET = Image.new("RGBA", CLEAR.size)
INSET.paste(NOISE.crop((0, 0, 9, 7)), (4, 6))


def rows(bits: int) -> bytes:
    """For 5 by 3 pixels."""
    return RNG.bytes(3 * ((5 * bits + 31) // 32 * 4))


def fields(bits: int, header: int, *masks: int) -> bytes:
    table = struct.pack(f"<{len(masks)}I", *masks)
    return bmp((5, 3), bits, rows(bits), compression=3, table=table, header=header)


def inset_gif() -> bytes:
    """Its first frame covers only a part of the screen."""
    file = saved(NOISE.quantize(16), "GIF", transparency=2)
    at = file.index(b",\0\0\0\0" + struct.pack("<2H", *NOISE.size)) + 1
    moved = file[:at] + struct.pack("<2H", 3, 2) + file[at + 4 :]
    return moved[:6] + struct.pack("<2H", 30, 25) + moved[10:]


RUNS_OF_8 = bytes([2, 7, 0, 3, 1, 2, 3, 0, 0, 0, 1, 9, 0, 2, 2, 0, 2, 4, 0, 0, 5, 15, 0, 1])
RUNS_OF_4 = bytes([5, 0x12, 0, 0, 0, 4, 0x34, 0x56, 1, 0x70, 0, 0, 5, 0xFE, 0, 1])
FILES = {
    "lossy WebP": saved(NOISE, "WEBP"),
    "lossy WebP with alpha": saved(CLEAR, "WEBP"),
    "lossless WebP": saved(CLEAR, "WEBP", lossless=True),
    **{f"WebP turned by {n}": saved(NOISE, "WEBP", exif=turned(n)) for n in (3, 6, 7)},
    "animated WebP": saved(NOISE, "WEBP", **MORE),
    "animated WebP with a small frame": saved(INSET, "WEBP", **MORE),
    "animated WebP with a small frame and alpha": saved(
        INSET, "WEBP", save_all=True, append_images=[CLEAR]
    ),
    "GIF": saved(NOISE, "GIF", interlace=False),
    "interlaced GIF": saved(NOISE, "GIF", interlace=True, comment=b"x" * 600),
    "grey GIF": saved(NOISE.convert("L"), "GIF"),
    "transparent GIF": saved(NOISE.quantize(8), "GIF", transparency=3),
    "animated GIF": saved(NOISE, "GIF", loop=0, **MORE),
    "GIF with a small frame": inset_gif(),
    **{f"BMP of {m}": saved(CLEAR.convert(m), "BMP") for m in ("1", "L", "RGB", "RGBA")},
    "BMP of a palette": saved(NOISE.quantize(99), "BMP"),
    "BMP of 4 bits": bmp((5, 3), 4, rows(4), table=PALETTE, header=108),
    "BMP of 16 bits": bmp((5, 3), 16, rows(16)),
    "top-down BMP": bmp((5, -3), 24, rows(24), header=124),
    "OS/2's BMP": bmp((5, 3), 4, rows(4), table=PALETTE[:48], header=12),
    "BMP of 5, 6 and 5 bits": fields(16, 40, 0xF800, 0x7E0, 0x1F),
    "BMP with alpha": fields(32, 124, 0xFF0000, 0xFF00, 0xFF, 0xFF000000),
    "BMP with its spare byte first": fields(32, 56, 0xFF000000, 0xFF0000, 0xFF00, 0),
    "BMP in runs of 8 bits": bmp((5, 3), 8, RUNS_OF_8, compression=1, table=PALETTE),
    "BMP in runs of 4 bits": bmp((5, 3), 4, RUNS_OF_4, compression=2, table=PALETTE),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    folder = tmp_path_factory.mktemp("formats")
    shapes = {"L": "-1, -1, 1", "RGB": "-1, -1, 3", "RGBA": "-1, -1, 4", "small": "2, 2, 3"}
    for name, shape in shapes.items():
        port = f'{{"name": "x", "datatype": "UINT8", "shape": [1, {shape}]}}'
        (folder / f"{name}.json").write_text(
            f'{{"tensord_graph": 1, "inputs": [{port}], "outputs": ["x"]}}'
        )
    with support.serve(folder) as running:
        yield running


def decoded(server: Server, body: object, model: str = "RGB") -> Array:
    (output,) = server.post(f"/v2/models/{model}/infer", body).checked().json()["outputs"]
    return np.reshape(output["data"], output["shape"]).squeeze()


def refusal(server: Server, body: object, status: int = 400, model: str = "RGB") -> str:
    reply = server.post(f"/v2/models/{model}/infer", body)
    assert reply.status == status, reply.body
    return str(reply.json()["error"])


def as_element(text: str) -> object:
    return {"inputs": [{"name": "x", "datatype": "BYTES", "shape": [1], "data": [text]}]}


@pytest.mark.parametrize("name", FILES)
def test_pixels_are_pillows(server: Server, name: str) -> None:
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(FILES[name])))
    for mode in "L", "RGB", "RGBA":
        np.testing.assert_array_equal(decoded(server, FILES[name], mode), upright.convert(mode))


@pytest.mark.parametrize(
    "name", [name for name in FILES if "anim" not in name and "turn" not in name]
)
def test_a_file_that_lacks_pixels_is_refused(server: Server, name: str) -> None:
    file = FILES[name]
    for cut in 20, len(file) // 2, len(file) - 6:
        assert any(f"{form} file" in refusal(server, file[:cut]) for form in ("WebP", "GIF", "BMP"))


def test_other_formats_are_named(server: Server) -> None:
    files = {
        "HEIC": b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(40),
        "AVIF": b"\0\0\0\x1cftypmif1\0\0\0\0mif1avifmiaf" + bytes(40),
        "TIFF": saved(NOISE, "TIFF"),
        "JPEG XL": b"\0\0\0\x0cJXL \r\n\x87\n" + bytes(40),
    }
    for name, file in files.items():
        assert f"the image is {name}" in refusal(server, file)
    assert "compression 4" in refusal(server, bmp((5, 3), 24, rows(24), compression=4))


def test_data_urls(server: Server) -> None:
    text = base64.encodebytes(saved(NOISE)).decode()
    url = f"data:image/png;base64,{text}"
    form = f'--b\r\nContent-Disposition: form-data; name="x"\r\n\r\n{url}\r\n--b--\r\n'
    reply = server.post(
        "/v2/models/RGB/infer", form, {"Content-Type": "multipart/form-data; boundary=b"}
    )
    assert reply.checked().json()["outputs"][0]["data"] == np.ravel(NOISE).tolist()
    for body in url, as_element(url), as_element(f"DATA:;name=a.png;Base64,{text}"):
        np.testing.assert_array_equal(decoded(server, body), NOISE)
    assert "to have ;base64" in refusal(server, as_element("data:image/svg+xml,%3Csvg%3E"))
    assert "never fetches" in refusal(server, as_element(f"{server.url}/cat.jpg"))
    assert "never fetches" in refusal(server, f"{server.url}/cat.jpg")
    assert "--data-binary" in refusal(server, b"RIFFH/\x01\x9d\x02abc")


def test_only_a_jpeg_that_is_reduced_may_pass_the_usual_limit(server: Server) -> None:
    def flat_jpeg(side: int, blocks: int) -> bytes:
        """With tables of one code each, a block of 128 is two bits."""
        file = saved(Image.new("L", (16, 16), 128), "JPEG", optimize=True)
        at = file.index(b"\xff\xc0") + 5
        head = file[:at] + struct.pack(">2H", side, side) + file[at + 4 : -3]
        return head + bytes(blocks // 4) + b"\xff\xd9"

    large = flat_jpeg(8400, 1050**2)
    np.testing.assert_array_equal(decoded(server, large, "small"), np.full((2, 2, 3), 128))
    assert "--max-image-pixels" in refusal(server, large, 413, "L")
    assert "--max-image-pixels" in refusal(server, flat_jpeg(16400, 8), 413, "small")
    gif = FILES["GIF"][:6] + struct.pack("<2H", 8400, 8400) + FILES["GIF"][10:]
    for file in gif, bmp((8400, 8400), 24, b""):
        assert "--max-image-pixels" in refusal(server, file, 413, "small")
