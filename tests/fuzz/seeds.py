"""usage: python -m tests.fuzz.seeds FOLDER

Writes the seeds that do not come from the integration tests into FOLDER/TARGET: requests, uploads,
configurations and a node of each ONNX operator. request.c explains the form of a request.
"""

import base64
import gzip
import io
import json
import random
import re
import struct
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from PIL import Image

from tests.support import Model, graph_file, rpc, sounds
from tests.support.dtypes import numpy_type, strings
from tests.support.images import bmp
from tests.support.onnx_graphs import Graph
from tests.support.tables import classes, table, train_lightgbm, train_xgboost

Seeds = Iterator[tuple[str, bytes]]
ROWS: dict[str, list[Any]] = {
    "FP32": [1.5, -2e-3, float("nan")],
    "FP16": [65504, 0.1, -0.0],
    "BF16": [1, 2.5, 3e38],
    "FP64": [1e308, 5e-324, float("-inf")],
    "BOOL": [True, False, True],
    "UINT8": [0, 7, 255],
    "INT16": [-32768, 0, 32767],
    "INT32": [-(2**31), 1, 2**31 - 1],
    "INT64": [-(2**63), 1, 2**63 - 1],
    "UINT64": [0, 1, 2**64 - 1],
    "BYTES": ["", 'a"\n', "é😀"],
}
CONFIG = """\
# A comment
name: "m" default_model_filename: 'a\\x41\\101\\n' "b"
max_batch_size: 16
version_policy: { specific { versions: [1, 3] } }
input [ { name: "x", dims: [-1, 3], data_type: TYPE_FP32 } ]
output [ { name: "y"; label_filename: "labels.txt" }, < name: "z" > ]
parameters { key: "mean" value: { string_value: "1, 2.5e1, 3" } }
parameters [ { key: "std" value { string_value: "2" } } ]
dynamic_batching { max_queue_delay_microseconds: 100 priority_levels: 2 default_priority_level: 1
  default_queue_policy { max_queue_size: 4 default_timeout_microseconds: 9 } }
sequence_batching { max_sequence_idle_microseconds: 5 }
"""


def message(model: str, body: Any, *lines: str) -> bytes:
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    return "\n".join([f"model {model}", *lines, "\n"]).encode() + content


def v2(datatype: str, shape: list[int], data: Any, **members: Any) -> dict[str, Any]:
    return {"inputs": [{"name": "x", "datatype": datatype, "shape": shape, "data": data}]} | members


def binary(model: str, datatype: str, shape: list[int], data: bytes, *lines: str) -> bytes:
    tensor = {"name": "x", "datatype": datatype, "shape": shape}
    head = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": len(data)}}]})
    return message(model, head.encode() + data, f"header-length {len(head)}", *lines)


def text_requests() -> Seeds:
    texts = ["a b", "É\0 \ud83d", "b " * 20]
    options = {"model": "m", "prompt_name": "q", "truncation_direction": "Left", "truncate": True}
    ranking = {"query": "a", "top_n": 2, "return_documents": True, "max_tokens_per_doc": 3}
    similarity = {"source_sentence": "a", "sentences": texts}
    pairs = [
        {"name": name, "datatype": "BYTES", "shape": [2, 1], "data": ["a", "b b"]}
        for name in ("text", "text_pair")
    ]
    bodies: list[tuple[str, str, dict[str, Any]]] = [
        ("embeddings", "embedder", {"input": texts, "encoding_format": "base64", **options}),
        ("embed", "embedder", {"inputs": [[2, 5, 3], "a"], "dimensions": 2, "normalize": False}),
        ("embed_all", "embedder", {"inputs": "a b"}),
        ("tokenize", "tagger", {"inputs": texts, "add_special_tokens": False}),
        ("cohere", "reranker", {"documents": [{"id": [1], "text": "a"}, *texts], **ranking}),
        ("rerank", "reranker", {"query": "a", "texts": texts, "return_text": True}),
        ("classify", "classifier", {"inputs": [["a"], ["a", "b"]], "parameters": {"top_k": 1}}),
        ("classify", "tagger", {"inputs": texts[1]}),
        ("pipeline", "embedder", {"inputs": similarity}),
        ("stream", "classifier", {"inputs": pairs, "parameters": {"truncate": False}}),
        ("infer", "tagger", {"inputs": pairs[:1]}),
    ]
    for route, model, body in bodies:
        yield f"{route}-{model}", message(model, body, f"route {route}")


def requests() -> Seeds:
    yield from text_requests()
    for name, row in ROWS.items():
        yield name, message(name, v2(name, [2, 3], [row, row]))
    floats = v2("FP32", [1, 3], [1, 2, 3])
    options = {"priority": 1, "timeout": 9, "sequence_id": "s", "sequence_start": True}
    outputs = [{"name": "x:0", "parameters": {"classification": 2, "binary_data": True}}]
    text = json.dumps(floats | {"id": "é", "parameters": options, "outputs": outputs}).encode()
    yield "options", message("FP32", text, "signature first", "accept-encoding gzip;q=0.5, br")
    yield "softmax", message("INT16", floats, "softmax", "top 2", "iou 0.5")
    yield "quantised", message("INT16", floats, "top 2", "dequantize", "output x", "id 7")
    yield "npy-reply", message("FP32", floats, "accept application/x-npy, */*;q=0.1")
    yield "gzip", message("FP32", gzip.compress(text, 0, mtime=0), "content-encoding gzip")
    yield "deflate", message("FP32", zlib.compress(text), "content-encoding deflate")
    yield "empty", message("free", v2("FP32", [2, 0, 5], []))
    yield "scalar", message("scalar", v2("INT32", [], [4]))
    yield "binary", binary("COMPLEX64", "COMPLEX64", [3], bytes(24))
    yield "binary-cast", binary("INT16", "FP32", [1, 3], bytes(12), "binary_data_output 1")
    yield "binary-strings", binary("BYTES", "BYTES", [1, 2], struct.pack("<I2sI", 2, b"ab", 0))
    yield "raw", message("BOOL", bytes([0, 1, 1] * 2), "header-length 0")
    yield "rows", message("UINT8", bytes(9), "header-length 0", "route stream")
    lines = b"\r\n".join([text, b"", b"{", json.dumps(floats).encode()])
    yield "lines", message("FP32", lines, "route stream", "accept text/event-stream")
    instance = {"x": [1, 2, 3], "y": ["a", {"b64": "AAE="}, ""]}
    yield "instances", message("pair", {"instances": [instance, instance]}, "route predict")
    columns = {"signature_name": "first", "inputs": {"x": [[1, 2, 3]]}}
    yield "columns", message("pair", columns, "route predict")
    yield "nested", message("free", {"inputs": [[[1], [2]], [[3], [4]]]}, "route predict")
    yield "base64", message("blob", {"inputs": {"b64": "YWJj"}}, "route predict")


def npy(array: Any, version: tuple[int, int] = (1, 0)) -> bytes:
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), version)
    return file.getvalue()


def picture(form: str, mode: str, orientation: int, **options: Any) -> bytes:
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x10F], exif[0x112] = "maker", orientation
    exif.endian = "<" if orientation % 2 else ">"
    image = Image.linear_gradient("L").resize((19, 11)).convert(mode)
    image.save(file, form, exif=exif, **options)
    return file.getvalue()


def form(model: str, *parts: tuple[str, bytes]) -> bytes:
    head = "--cut\r\nContent-Disposition: form-data; name={}\r\n\r\n"
    body = b"".join(head.format(name).encode() + content + b"\r\n" for name, content in parts)
    return message(model, body + b"--cut--\r\n", 'content-type multipart/form-data; boundary="cut"')


def uploads() -> Seeds:
    table = np.arange(6).reshape(2, 3)
    for name, code in {"FP32": ">f8", "FP16": "f2", "BOOL": "?", "INT16": "u8"}.items():
        yield f"npy-{name}", message(name, npy(table.astype(code)))
    yield "npy-fortran", message("INT32", npy(np.asfortranarray(table, ">i2"), (2, 0)))
    yield "npy-complex", message("COMPLEX64", npy(table[0].astype(">c8"), (3, 0)))
    yield "npy-unicode", message("BYTES", npy([["é😀", ""]]), "accept application/x-npy")
    yield "npy-bytes", message("blob", npy(b"abc"))
    jpeg, png = picture("JPEG", "RGB", 6, optimize=True), picture("PNG", "RGBA", 3)
    yield "jpeg", message("rgb", jpeg)
    yield "mask", message("planar", jpeg, "accept image/png")
    yield "detect", message("grey", jpeg, "detect 0.5", "output")
    yield "jpeg-grey", message("any_size", picture("JPEG", "L", 5, progressive=True))
    yield "jpeg-cmyk", message("grey", picture("JPEG", "CMYK", 2, optimize=True))
    yield "png", message("signed", png, "content-type image/png")
    yield "png-palette", message("planar", picture("PNG", "P", 8, bits=2))
    yield "png-deep", message("any_size", picture("PNG", "I;16", 7))
    yield "webp", message("rgb", picture("WEBP", "RGBA", 6))
    yield "webp-lossless", message("grey", picture("WEBP", "RGB", 4, lossless=True))
    more = {"save_all": True, "append_images": [Image.new("RGB", (19, 11))]}
    yield "webp-animated", message("any_size", picture("WEBP", "RGB", 1, **more))
    yield "gif", message("any_size", picture("GIF", "P", 1, transparency=3, **more))
    yield "bmp", message("rgb", picture("BMP", "RGB", 1))
    yield "bmp-bits", message("grey", picture("BMP", "1", 1))
    runs = bytes([3, 0x10, 0, 3, 1, 0x10, 0, 0, 0, 2, 2, 0, 1, 1, 0, 1])
    yield "bmp-runs", message("any_size", bmp((6, 2), 4, runs, compression=2, table=bytes(8)))
    masks = struct.pack("<3I", 0xF800, 0x7E0, 0x1F)
    yield "bmp-fields", message("rgb", bmp((2, -2), 16, b"abcdefgh", compression=3, table=masks))
    yield "data-url", message("rgb", b"data:image/png;base64," + base64.b64encode(png))
    for model in "cropped", "letterbox":
        yield model, message(model, jpeg)
    yield "png-binary", binary("planar", "BYTES", [1], struct.pack("<I", len(png)) + png)
    yield "form", form("rgb", ("top", b"2"), ('"a"; filename="a;b"', png), ("a", png))
    clip = sounds.wav(sounds.chord(20, 8000), 8000)
    yield "wav", message("sound", clip, "sample_rate 11025", "accept audio/wav")
    yield "wav-stream", message("sound", clip, "sample_rate 11025", "route stream")
    yield "wav-form", form("sound", ("sample_rate", b"8000"), ("a", clip), ("a", clip))
    yield "form-pair", form("pair", ("x", npy(table[0])), ("y", npy([b"a", b"b", b"c"])))


def configs() -> Seeds:
    yield "full", CONFIG.encode()
    yield "latest", b"\xef\xbb\xbfversion_policy { latest { num_versions: 2 } all {} }\r\n"
    yield "ensemble", b'ensemble_scheduling { step [ { model_name: "a" } ] }'
    yield "labels", b"0 cat\r\n1: dog\n\n3,b\xc3\xa4r"


def onnx_attribute(attribute: Any, rng: random.Random) -> Any:
    """The manual quotes the words that a text attribute may be."""
    words = re.findall(r"[\"'`](\w+)[\"'`]", attribute.description) or ["ij,jk->ik"]
    return {
        "INT": rng.choice([0, 1, 1, 2, -1]),
        "FLOAT": 0.5,
        "STRING": rng.choice(words),
        "INTS": [rng.choice([1, 1, 2])] * (4 if attribute.name == "pads" else 2),
        "FLOATS": [1.0, 1.0, 2.0, 2.0],
    }.get(attribute.type.name)


def onnx_node(schema: Any, rng: random.Random) -> Graph:
    """Its operands are guesses, so the operator may well refuse them."""
    g = Graph(schema.since_version)
    operands: list[Any] = []
    shape = rng.choice([[2, 2, 2, 2], [2, 2, 2, 2], [2, 2, 2], [2, 2]])
    for formal in schema.inputs:
        if formal.option.name == "Optional" and rng.random() < 0.3:
            break
        names = {"float": "f4", "int64": "i8", "uint8": "u1", "int32": "i4", "bool": "?"}
        dtype = next(
            (code for name, code in names.items() if f"tensor({name})" in formal.types), "f4"
        )
        own = shape if not operands else rng.choice([shape, shape, [2], []])
        if dtype == "i8":
            own = rng.choice([own, [1], [2], [4]])
        value = np.ones(own, dtype)
        operands.append(g.input(value) if not operands or rng.random() < 0.2 else value)
    attributes = {
        name: onnx_attribute(attribute, rng)
        for name, attribute in schema.attributes.items()
        if attribute.required or rng.random() < 0.3
    }
    count = rng.choice([schema.min_output, len(schema.outputs)])
    return g.output(*g.ops(count, schema.name, *operands, **attributes))


def onnx_nodes() -> Seeds:
    for schema in onnx.defs.get_all_schemas():
        rng = random.Random(schema.name)
        for trial in range(2 + 3 * len(schema.inputs) if not schema.domain else 0):
            yield f"{schema.name}-{trial}", onnx_node(schema, rng).serialised()


def grpc_messages() -> Seeds:
    for name, row in ROWS.items():
        if name == "BF16":
            continue
        x = (
            strings([[text.encode() for text in row]])
            if name == "BYTES"
            else np.array([row], numpy_type(name))
        )
        for route, typed in ("ModelInfer", False), ("ModelStreamInfer", name != "FP16"):
            request = rpc.infer_request(name, typed=typed, x=x)
            request.id = "7"
            request.parameters["priority"].uint64_param = 1
            if name not in ("BOOL", "BYTES"):
                request.outputs.add(name="x").parameters["classification"].int64_param = 2
            yield f"{route}-{name}", message(name, request.SerializeToString(), f"route {route}")
        prediction = rpc.predict_request(name, x=x).SerializeToString()
        yield f"Predict-{name}", message(name, prediction, "route Predict")
    texts = rpc.infer_request("embedder", text=strings([b"a b", b"c"])).SerializeToString()
    yield "texts", message("embedder", texts, "route ModelInfer")
    yield "packed", message("FP32", gzip.compress(bytes(500), mtime=0))
    yield "symbol", message("FP32", b"\x22\x15grpc.health.v1.Health")


def graphs() -> Seeds:
    """Layers too wide for the tests' weights to fit in a seed, so their weights are computed."""
    for op, sizes in {"CONV_2D": [32, 3, 3, 32], "DEPTHWISE_CONV_2D": [1, 3, 3, 32]}.items():
        m = Model()
        weights = m.op("FILL", sizes, np.float32(0.5), dtype="FP32")
        x = m.input(shape=[1, 7, 9, 32])
        m.output(m.op(op, x, weights, None, padding="SAME", stride_h=1, stride_w=1))
        yield f"wide-{op}", graph_file.text(m).encode()


def xgboost_models() -> Seeds:
    x, y = table(np.random.default_rng(0))
    kinds: dict[str, tuple[Any, dict[str, Any]]] = {
        "dart": (
            np.sin(2 * np.nan_to_num(x[:, -1])) + y / 4 > 0,
            {"objective": "binary:logistic", "booster": "dart"},
        ),
        "vectors": (
            classes(y, 3),
            {"objective": "multi:softmax", "num_class": 3, "multi_strategy": "multi_output_tree"},
        ),
    }
    for name, (target, settings) in kinds.items():
        booster = train_xgboost(x, target, rounds=1, max_depth=2, **settings)
        for encoding in ("json", "ubj"):
            yield f"{name}-{encoding}", bytes(booster.save_raw(encoding))


def lightgbm_models() -> Seeds:
    x, y = table(np.random.default_rng(0))
    boosters = {
        "sets": train_lightgbm(
            x, np.sin(2 * np.nan_to_num(x[:, -1])) + y / 4, rounds=2, num_leaves=4
        ),
        "zeros": train_lightgbm(
            x,
            classes(y, 2),
            1,
            False,
            num_leaves=4,
            objective="multiclassova",
            num_class=2,
            zero_as_missing=True,
        ),
    }
    for name, booster in boosters.items():
        yield name, "".join(booster.model_to_string().partition("end of trees\n")[:2]).encode()


def sound_files() -> Seeds:
    data = sounds.chunk(b"data", bytes(range(240)))
    note = sounds.chunk(b"LIST", b"INFOISFT\1\0\0\0x")
    yield "float", sounds.wav(sounds.chord(150, 11025), 11025)
    yield "stereo", sounds.riff(sounds.format_chunk(sounds.PCM, 16, 2, 44100), note, data)
    yield "extensible", sounds.riff(sounds.format_chunk(sounds.PCM, 24, 5, 8000, True), data)
    yield "piped", sounds.riff(sounds.format_chunk(sounds.MU_LAW, 8), b"data\xff\xff\xff\xffab")
    sizes = sounds.chunk(b"ds64", struct.pack("<QQQI", 0, 8, 2, 0))
    long_data = sounds.chunk(b"data", bytes(range(8)), 2**32 - 1)
    yield "long", sounds.riff(sizes, sounds.format_chunk(sounds.PCM, 32), long_data, name=b"RF64")


def write(folder: Path) -> None:
    makers = {
        "request": requests,
        "grpc": grpc_messages,
        "upload": uploads,
        "sound": sound_files,
        "config": configs,
        "onnx": onnx_nodes,
        "graph": graphs,
        "xgboost": xgboost_models,
        "lightgbm": lightgbm_models,
    }
    for target, make in makers.items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        for name, content in make():
            (folder / target / name).write_bytes(content)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
