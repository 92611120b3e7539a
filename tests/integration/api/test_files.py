"""Images and NPY arrays as bodies, elements and uploads, against Pillow and NumPy."""

import base64
import gzip
import io
import json
import subprocess
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.support import Array, Serve, Server, run_litert

SIZE = (16, 12)
NPY = "application/x-npy"


def saved(image: Image.Image, form: str = "PNG", **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def npy(value: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, value)
    return file.getvalue()


def through(server: Server, model: str, body: bytes, query: str = "") -> Array:
    reply = server.post(f"/v2/models/{model}/infer{query}", body, {"Accept": NPY}).checked()
    assert reply.headers["Content-Type"] == NPY
    return np.asarray(np.load(io.BytesIO(reply.body)))


def refusal(server: Server, model: str, body: Any, status: int = 400, **headers: str) -> str:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    reply = server.post(f"/v2/models/{model}/infer", body, named)
    assert reply.status == status, reply.body
    return str(reply.json()["error"])


@pytest.fixture
def noise(rng: np.random.Generator) -> Image.Image:
    return Image.fromarray(rng.integers(0, 256, (12, 16, 4), "u1"))


@pytest.mark.parametrize(
    ("form", "mode"),
    [("PNG", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")]
    + [("JPEG", mode) for mode in ("L", "RGB", "CMYK")],
)
def test_every_colour_mode(server: Server, noise: Image.Image, form: str, mode: str) -> None:
    source = noise if "A" in mode else noise.convert("RGB")
    for progressive in (False, True):
        file = saved(source.convert(mode), form, progressive=progressive)
        for model, target in [("rgb", "RGB"), ("rgba", "RGBA"), ("grey", "L")]:
            decoded = Image.open(io.BytesIO(file))
            if (mode, target) == ("RGB", "L"):
                decoded.draft("L", None)  # A JPEG file's own luma, which was never clipped.
            expected = np.asarray(decoded.convert(target))[None]
            np.testing.assert_allclose(through(server, model, file), expected, atol=form == "JPEG")


def test_sixteen_bits(server: Server, rng: np.random.Generator) -> None:
    deep = rng.integers(0, 65536, (12, 16), "u2")
    for model, pick in [("grey", np.s_[0]), ("rgb", np.s_[0, :, :, 1])]:
        np.testing.assert_array_equal(
            through(server, model, saved(Image.fromarray(deep)))[pick], deep >> 8
        )


def interlaced(image: Image.Image) -> bytes:
    """Pillow reads Adam7 but does not write it."""

    def chunk(content: bytes) -> bytes:
        return (len(content) - 4).to_bytes(4) + content + zlib.crc32(content).to_bytes(4)

    passes = [
        (0, 8, 0, 8),
        (0, 8, 4, 8),
        (4, 8, 0, 4),
        (0, 4, 2, 4),
        (2, 4, 0, 2),
        (0, 2, 1, 2),
        (1, 2, 0, 1),
    ]
    pixels = np.asarray(image)
    lines = [
        b"\0" + line.tobytes()
        for y, down, x, across in passes
        for line in pixels[y::down, x::across]
    ]
    plain = saved(image)
    chunks = [plain[12:28] + b"\1", b"IDAT" + zlib.compress(b"".join(lines)), b"IEND"]
    return plain[:8] + b"".join(map(chunk, chunks))


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_interlacing(server: Server, noise: Image.Image, mode: str) -> None:
    file = interlaced(noise.convert(mode))
    decoded = Image.open(io.BytesIO(file))
    assert decoded.info["interlace"]
    for model, target in [("rgb", "RGB"), ("rgba", "RGBA"), ("grey", "L")]:
        np.testing.assert_array_equal(through(server, model, file)[0], decoded.convert(target))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_stands_a_photo_upright(server: Server, noise: Image.Image, orientation: int) -> None:
    exif = Image.Exif()
    exif[0x10F], exif[0x112] = "maker", orientation
    exif.endian = "<" if orientation % 2 else ">"
    for form in ("JPEG", "PNG"):
        file = saved(noise.convert("RGB"), form, exif=exif)
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
        np.testing.assert_allclose(
            through(server, "any_size", file)[0], upright, atol=form == "JPEG"
        )
    large = noise.convert("RGB").resize((48, 48), Image.Resampling.NEAREST)
    file = saved(large, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    np.testing.assert_allclose(through(server, "rgb", file)[0], area_average(upright), atol=1)


def area_average(image: Image.Image) -> Array:
    """Each output pixel is the mean of the rectangle that it covers."""
    fine = np.asarray(image, float).repeat(12, 0).reshape(12, image.height, image.width, 3).mean(1)
    return np.asarray(fine.repeat(16, 1).reshape(12, 16, image.width, 3).mean(2))


def test_resizing(server: Server, noise: Image.Image) -> None:
    large = noise.convert("RGB").resize((411, 307), Image.Resampling.BICUBIC)
    np.testing.assert_allclose(through(server, "rgb", saved(large))[0], area_average(large), atol=1)
    # The decoder shrinks a large JPEG first, in whole blocks.
    file = saved(large.resize((512, 384)), "JPEG", quality=98, subsampling=0)
    expected = area_average(Image.open(io.BytesIO(file)))
    np.testing.assert_allclose(through(server, "rgb", file)[0], expected, atol=2)
    small = noise.convert("RGB").crop((0, 0, 5, 7))
    grown = small.resize(SIZE, Image.Resampling.BILINEAR)
    np.testing.assert_allclose(through(server, "rgb", saved(small))[0], grown, atol=1)


def test_pixels_are_normalised_and_quantised(server: Server, noise: Image.Image) -> None:
    file, pixels = saved(noise), np.asarray(noise.convert("RGB"), "f4")[None]
    real = (pixels - np.array([10, 20, 30], "f4")) / np.array([2, 4, 8], "f4")
    expected = {
        "planar": real.transpose(0, 3, 1, 2),
        "half": pixels.astype("f2"),
        "signed": (pixels - 128).astype("i1"),
        "signed_scaled": np.clip(np.round(real / np.float32(0.7)) + 5, -128, 127).astype("i1"),
    }
    for model, value in expected.items():
        np.testing.assert_array_equal(through(server, model, file), value, model, strict=True)
    assert "give --mean and --std" in refusal(server, "unscaled", file)


def test_bad_images_are_named(server: Server, noise: Image.Image) -> None:
    jpeg, png = saved(noise.convert("RGB"), "JPEG", quality=99), saved(noise)
    for cut in (4, 100, len(jpeg) - 80):
        assert "JPEG file" in refusal(server, "rgb", jpeg[:cut])
    for cut in (4, 40, len(png) - 80):
        assert "PNG file" in refusal(server, "rgb", png[:cut])
    assert "JPEG, PNG" in refusal(server, "rgb", saved(noise, "TGA"), Content_Type="image/tga")
    for file in (jpeg, png):
        assert "--data-binary" in refusal(server, "rgb", file.translate(None, b"\0\r\n"))
    assert "JPEG, PNG or NPY" in refusal(server, "rgb", saved(noise, "PPM"))
    assert "Content-Encoding" in refusal(server, "rgb", gzip.compress(png))
    assert "takes no images" in refusal(server, "FP32", png)


def test_images_as_elements(server: Server, noise: Image.Image) -> None:
    images = [noise.convert("RGB"), ImageOps.mirror(noise.convert("RGB"))]
    files = [saved(image) for image in images]
    np.testing.assert_array_equal(server.infer("rgb", [np.array(files, object)])[0], images)
    rows = [{"b64": base64.b64encode(file).decode()} for file in files]
    reply = server.post("/v1/models/rgb:predict", {"instances": rows})
    np.testing.assert_array_equal(reply.json()["predictions"], images)


def test_a_damaged_image_fails_alone_in_a_stream(server: Server, noise: Image.Image) -> None:
    images = {0: noise.convert("RGB"), 2: noise.convert("RGB").crop((0, 0, 5, 7))}
    files = [saved(images[0]), saved(images[0])[:90], saved(images[2])]
    data = [{"b64": base64.b64encode(file).decode()} for file in files]
    tensor = {"name": "x", "datatype": "BYTES", "shape": [3], "data": data}
    reply = server.post("/v2/models/any_size/infer_stream", {"inputs": [tensor]}).checked()
    *events, last = map(json.loads, reply.body.splitlines())
    rows = {event["row"]: event for event in events}
    for row, image in images.items():
        assert rows[row]["outputs"][0]["data"] == np.ravel(image).tolist()
    assert (rows[1]["status"], "PNG file" in rows[1]["error"]) == (400, True)
    assert (last["summary"]["succeeded"], last["summary"]["failed"]) == (2, 1)


def test_a_model_of_bytes_gets_the_file_itself(server: Server, noise: Image.Image) -> None:
    file = saved(noise)
    (output,) = server.post("/v2/models/blob/infer", file).json()["outputs"]
    assert output["data"] == [{"b64": base64.b64encode(file).decode()}]
    raw = server.post("/v2/models/blob/infer", file, {"Inference-Header-Content-Length": "0"})
    assert raw.body.endswith(len(file).to_bytes(4, "little") + file)


def test_curl_uploads(server: Server, noise: Image.Image, tmp_path: Path) -> None:
    def upload(model: str, *fields: str) -> Any:
        form = [word for field in fields for word in ("-F", field)]
        command = ["curl", "-sS", "--noproxy", "*", *form, f"{server.url}/v2/models/{model}/infer"]
        return json.loads(subprocess.check_output(command, cwd=tmp_path))

    noise.save(tmp_path / "one.png")
    Image.new("RGB", (3, 3), (1, 2, 3)).save(tmp_path / "two.png")
    reply = upload("rgb", "file=@one.png", "id=mine", "file=@two.png")
    expected = np.asarray(noise.convert("RGB")).ravel().tolist() + [1, 2, 3] * 192
    assert (reply["id"], reply["outputs"][0]["data"]) == ("mine", expected)
    np.save(tmp_path / "a.npy", [5, 7])
    np.save(tmp_path / "b.npy", [[1.5, 1]])
    assert upload("pair", "b=@b.npy", "a=@a.npy")["outputs"][1]["data"] == [3.5, 6]
    assert "given twice" in upload("pair", "a=@b.npy", "a=@a.npy")["error"]
    assert "no input 'c'" in upload("pair", "c=@one.png")["error"]
    assert "file=@FILE" in upload("rgb", "file=one.png")["error"]
    kind = "multipart/form-data; boundary=b"
    assert "cut short" in refusal(server, "rgb", b"--b\r\n\r\nabc", Content_Type=kind)


def test_arrays_keep_their_values(server: Server) -> None:
    x = np.arange(6).reshape(2, 3)
    for sent in (x.astype("f4"), x.astype(">f8"), np.asfortranarray(x), x.astype("u1")):
        np.testing.assert_array_equal(
            through(server, "FP32", npy(sent)), x.astype("f4"), strict=True
        )
    assert through(server, "INT8", npy(np.array([-128, 0, 127]))).tolist() == [[-128, 0, 127]]
    assert through(server, "UINT64", npy(np.array([2**62 + 1] * 3))).tolist() == [[2**62 + 1] * 3]
    real = np.array([0.5, -1.4, 3, 99])
    assert through(server, "quantised", npy(real), "?dequantize").tolist() == [[0.5, -1.5, 3, 65]]
    for bad in (128, -129, 0.5, np.nan):
        assert "which INT8 cannot hold" in refusal(server, "INT8", npy(np.array([0, bad, 0])))
    assert "has shape [2,2]" in refusal(server, "FP32", npy(np.eye(2)))
    pair = {
        "inputs": [{"name": n, "datatype": "FP32", "shape": [1, 2], "data": [1, 2]} for n in "ab"]
    }
    assert "?output=" in refusal(server, "pair", pair, Accept=NPY)
    assert through(server, "pair", json.dumps(pair).encode(), "?output=sum").tolist() == [[2, 4]]


def test_limits_name_their_flags(serve: Serve, repository: Path, noise: Image.Image) -> None:
    flags = {"body": 100_000, "envelope": 1000, "json-depth": 6, "image-pixels": 192, "rows": 200}
    server = serve(repository, *(f"--max-{name}={value}" for name, value in flags.items()))

    def body(rows: int, **members: Any) -> bytes:
        tensor = {"name": "x", "datatype": "INT8", "shape": [rows, 3], "data": [1, 2, 3] * rows}
        return json.dumps({"inputs": [tensor], **members}).encode()

    assert through(server, "INT8", body(200, note="x" * 800, deep=[[[[[]]]]])).shape == (200, 3)
    assert "--max-rows" in refusal(server, "INT8", body(201), 413)
    assert "--max-envelope" in refusal(server, "INT8", body(1, note="x" * 1000), 413)
    assert "--max-json-depth" in refusal(server, "INT8", body(1, deep=[[[[[[]]]]]]))
    assert "--max-json-depth" in refusal(server, "INT8", b'{"inputs":[{"data":' + b"[" * 50_000)
    for size, status in [(100_000, 200), (100_001, 413), (20_000_000, 413)]:
        packed = gzip.compress(body(1).ljust(size))
        reply = server.post("/v2/models/INT8/infer", packed, {"Content-Encoding": "gzip"})
        assert (reply.status, b"inflates" in reply.body) == (status, status == 413)
    zeros = body(1).replace(b"INT8", b"INT64").replace(b"1, 2, 3", b"0," * 45_000 + b"0")
    assert "as INT64 (--max-body)" in refusal(server, "INT64", zeros, 413)
    assert server.post("/v2/models/INT8/infer_stream", b"{}\n" * 201).status == 413
    assert (
        server.post("/v1/models/INT8:predict", {"instances": [{"x": [1, 2, 3]}] * 201}).status
        == 413
    )

    assert through(server, "rgb", saved(noise)).shape == (1, 12, 16, 3)
    for form in ("JPEG", "PNG"):
        wide = saved(Image.new("L", (193, 1)), form)
        assert "--max-image-pixels" in refusal(server, "rgb", wide, 413)
    dots = [{"b64": base64.b64encode(saved(Image.new("L", (1, 1)))).decode()}] * 200
    reply = server.post("/v1/models/rgb:predict", {"instances": dots})
    assert (reply.status, "--max-body" in reply.json()["error"]) == (413, True)


def test_a_model_brings_its_own_labels_and_scaling(serve: Serve, real_models: Path) -> None:
    path = real_models / "mobilenet_v1_025_224_fp32.tflite"
    photo = saved(Image.open(real_models / "photos/owl.jpg").resize((224, 224)), "JPEG")
    pixels = np.asarray(Image.open(io.BytesIO(photo)), "f4")[None]
    scores = run_litert(path, [(pixels - 127.5) / 127.5], "optimised")[0][0]
    best = np.argsort(-scores)[:5]
    with zipfile.ZipFile(path) as archive:
        labels = archive.read(archive.namelist()[0]).decode().splitlines()
    reply = serve(path).post(f"/v2/models/{path.stem}/infer?top=5", photo)
    (output,) = reply.checked().json()["outputs"]
    assert output["labels"] == [labels[i] for i in best]
    np.testing.assert_allclose(output["data"], scores[best], atol=1e-3)
