"""Graph files, and the NPY files beside them."""

import json
import re
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests.support import (
    Array,
    Case,
    Model,
    Quant,
    Serve,
    check,
    random_quant,
    random_tensor,
    refusal,
    strings,
)
from tests.support.dtypes import NUMPY_TYPES, type_name
from tests.support.oracle import difference
from tests.support.server import ROOT, tool

EXAMPLES = re.findall(r"```json\n(.*?)```", (ROOT / "docs/graph-files.md").read_text(), re.DOTALL)


def graph(**members: Any) -> dict[str, Any]:
    return {
        "tensord_graph": 1,
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1]}],
        "nodes": [{"op": "NEG", "inputs": ["x"], "outputs": ["y"]}],
        "outputs": ["y"],
    } | members


def showing(*constants: Any) -> dict[str, Any]:
    """A graph that answers with its constants."""
    names = [f"c{index}" for index in range(len(constants))]
    named = [constant | {"name": name} for constant, name in zip(constants, names, strict=True)]
    return graph(constants=named, outputs=names)


def save(path: Path, document: Any) -> Path:
    path.write_text(document if isinstance(document, str) else json.dumps(document))
    return path


def constants_of(serve: Serve, folder: Path, *constants: Any) -> list[Array]:
    server = serve(save(folder / "m.json", showing(*constants)))
    return server.infer("m", [np.zeros(1, np.float32)])


def test_the_manuals_examples(serve: Serve, tmp_path: Path) -> None:
    normalise, loop = EXAMPLES
    server = serve(save(tmp_path / "a.json", normalise), save(tmp_path / "b.json", loop))
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 2, 2, 3) * 10
    expected = ((pixels - [123.7, 116.3, 103.5]) / 58).mean(axis=(1, 2))
    np.testing.assert_allclose(server.infer("a", [pixels])[0], expected, atol=1e-6)
    assert server.infer("b", [np.array([3], np.int32)])[0].tolist() == [101]


def test_text_as_people_save_it(serve: Serve, tmp_path: Path) -> None:
    clean = json.dumps(graph(description="größe"), indent=2, ensure_ascii=False)
    texts = {
        "bom": "\ufeff" + clean,
        "crlf": clean.replace("\n", "\r\n"),
        "blank_lines": f"\n\t\n{clean}\n\n",
        "letter_case": clean.replace("NEG", "neg")
        .replace("FP32", "fp32")
        .replace("nodes", "Nodes"),
        "any_order": json.dumps(dict(reversed(graph().items()))),
    }
    server = serve(*(save(tmp_path / f"{name}.json", text) for name, text in texts.items()))
    for name in texts:
        assert server.infer(name, [np.array([1, -2], np.float32)])[0].tolist() == [-1, 2], name


def test_a_quantised_network_equals_its_tflite_twin(rng: np.random.Generator) -> None:
    m = Model(".json")
    x = m.input(random_tensor(rng, [1, 6, 6, 3], "INT8"), random_quant(rng, "INT8"))
    scales = random_quant(rng, "INT8", 0.3, channels=4)
    weights = m.constant(random_tensor(rng, [4, 3, 3, 3], "INT8", low=-127), scales)
    bias = m.constant(random_tensor(rng, [4], "INT32"), Quant(x.quant.scale * scales.scales))
    options = {"padding": "SAME", "stride_w": 2, "stride_h": 1, "fused_activation_function": "RELU"}
    m.output(m.op("CONV_2D", x, weights, bias, quant=random_quant(rng, "INT8"), **options))
    check(Case(m))


def test_inline_constants(serve: Serve, tmp_path: Path) -> None:
    wanted = [
        ({"data": [[1, 2], [3, 4]]}, np.array([[1, 2], [3, 4]], np.uint8)),
        ({"data": [1, 2, 3, -4], "shape": [2, 2]}, np.array([[1, 2], [3, -4]], np.int16)),
        ({"data": 1 - 2**53}, np.array(1 - 2**53)),
        ({"data": [0.1, "NaN", "-Infinity"]}, np.array([0.1, np.nan, -np.inf], np.float32)),
        ({"data": [0.1, 65504]}, np.array([0.1, 65504], np.float16)),
        ({"data": [0.1, -3]}, np.array([0.1, -3], NUMPY_TYPES["BF16"])),
        ({"data": [True, 0]}, np.array([True, False])),
        ({"data": [[], []]}, np.zeros((2, 0))),
        ({"data": ["", "größe"]}, strings(["", "größe"])),
    ]
    constants = [entry | {"datatype": type_name(value.dtype)} for entry, value in wanted]
    answers = constants_of(serve, tmp_path, *constants)
    for answer, (_, value) in zip(answers, wanted, strict=True):
        assert difference(answer, value) is None


def test_npy_files_as_numpy_writes_them(
    serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    arrays = [
        np.asarray(random_tensor(rng, shape, name), dtype.newbyteorder(byte_order), order)
        for name, dtype in NUMPY_TYPES.items()
        if name not in ("BF16", "BYTES", "COMPLEX64")
        for byte_order in "<>"
        for shape, order in [([2, 3, 4], "C"), ([2, 3, 4], "F"), ([], "C"), ([3, 0], "F")]
    ]
    expected = [array.astype(array.dtype.newbyteorder("=")) for array in arrays]
    words = [["", "a\0b"], ["größe", "€😀"]]
    arrays += [
        np.array(words, "<U5"),
        np.array(words, ">U7", order="F"),
        strings(words).astype("S"),
    ]
    expected += [strings(words)] * 3
    for index, array in enumerate(arrays):
        with (tmp_path / f"{index}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version=(index % 3 + 1, 0))
    answers = constants_of(serve, tmp_path, *({"file": f"{i}.npy"} for i in range(len(arrays))))
    for answer, value in zip(answers, expected, strict=True):
        assert difference(answer, value) is None


def test_bad_npy_files_are_refused(tmp_path: Path) -> None:
    def saved(array: Array) -> bytes:
        np.save(tmp_path / "w.npy", array)
        return (tmp_path / "w.npy").read_bytes()

    good = saved(np.zeros(3, np.float32))
    files = {
        "has 11 bytes of data": good[:-1],
        "has 13 bytes of data": good + b"\0",
        "ends inside its header": good[:40],
        "version is 4": good[:6] + b"\4" + good[7:],
        "header is damaged": good.replace(b"(3,)", b"(-3)"),
        "more than": good.replace(b"(3,), }" + b" " * 20, b"(" + b"9" * 21 + b",), } "),
        "'|O' is not supported": saved(np.array([None])),
        "records": saved(np.zeros(1, [("a", "f4")])),
        "not an NPY file": b"1, 2, 3",
    }
    path = save(tmp_path / "m.json", showing({"file": "w.npy"}))
    for message, content in files.items():
        (tmp_path / "w.npy").write_bytes(content)
        assert message in refusal(path)


def test_constants_stay_inside_the_folder(tmp_path: Path) -> None:
    np.save(tmp_path / "outside.npy", np.zeros(1))
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "link.npy").symlink_to(tmp_path / "outside.npy")
    for name in "../outside.npy", str(tmp_path / "outside.npy"), "link.npy":
        assert "outside the model's folder" in refusal(
            save(folder / "m.json", showing({"file": name}))
        )


def node(**members: Any) -> dict[str, Any]:
    return graph(nodes=[{"op": "LEAKY_RELU", "inputs": ["x"], "outputs": ["y"]} | members])


QUANTISED = {"name": "x", "datatype": "INT8", "shape": [1], "scale": 0.5}
REFUSALS = {
    "near line 2": '{"tensord_graph": 1,\n"inputs": [1,]}',
    "not a graph file": {"inputs": []},
    "begins with a comment": "// Negates.\n" + json.dumps(graph()),
    "without quotes": graph(tensord_graph="1"),
    "has version 2": graph(tensord_graph=2),
    "'node' is unknown": graph(node=[]),
    "'outputs' is given twice": json.dumps(graph())[:-1] + ', "outputs": []}',
    "lists no outputs": graph(outputs=[]),
    "nothing before this is named 'z'": node(inputs=["z"]),
    "the name 'x' is taken": node(outputs=["x"]),
    "operator LEAKY": node(op="LEAKY"),
    "'alfa' is unknown; expected any of: alpha": node(attributes={"alfa": 1}),
    "'alpha' is unknown; expected none": node(op="SEGMENT_SUM", attributes={"alpha": 1}),
    "attribute 'alpha'": node(attributes={"alpha": "much"}),
    "must declare its datatype": graph(inputs=[QUANTISED]),
    "scales must be above 0": graph(inputs=[QUANTISED | {"scale": 0}]),
    "its datatype is 'float'": graph(inputs=[QUANTISED | {"datatype": "float"}]),
    "its shape must list": graph(inputs=[QUANTISED | {"shape": [1.5]}]),
    "example_shape does not fit": graph(inputs=[QUANTISED | {"example_shape": [2]}]),
    "element 1 of its data is no UINT8": showing({"datatype": "UINT8", "data": [1, 256]}),
    "element 0 of its data is no INT32": showing({"datatype": "INT32", "data": 0.5}),
    "no FP16 value": showing({"datatype": "FP16", "data": 1e6}),
    "below 2^53": showing({"datatype": "INT64", "data": 2**53 + 1}),
    "differ in length": showing({"datatype": "FP32", "data": [[1, 2], [3]]}),
    "has shape [1,2]; expected [2,1]": showing(
        {"datatype": "FP32", "data": [[1, 2]], "shape": [2, 1]}
    ),
    "needs an .npy file": showing({"datatype": "BYTES", "data": "a\0b"}),
    "cannot read absent.npy": showing({"file": "absent.npy"}),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_bad_graph_is_refused_with_the_cause(message: str, tmp_path: Path) -> None:
    assert message in refusal(save(tmp_path / "m.json", REFUSALS[message]))


def test_any_cut_or_changed_byte_is_survived(tmp_path: Path) -> None:
    for example in EXAMPLES:
        path = save(tmp_path / "m.json", example.strip())
        report = subprocess.check_output([tool("damage_model"), path])
        cuts_accepted, _, changes_refused = map(int, report.split())
        assert cuts_accepted == 0
        assert changes_refused > path.stat().st_size
