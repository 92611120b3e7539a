"""tensord inspect."""

import json
import re
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, save

from tests.support import Model
from tests.support.commands import convolver, tensord


def test_tensors_operators_and_cost(tmp_path: Path, rng: np.random.Generator) -> None:
    path = convolver(rng).save(tmp_path / "m.tflite")
    facts = json.loads(tensord("inspect", path, "--json").stdout)
    (signature,) = facts["signatures"]
    (image,), (features,) = signature["inputs"], signature["outputs"]
    assert (image["name"], image["datatype"], image["shape"]) == ("image", "INT8", [-1, 8, 8, 3])
    assert (image["scale"], image["zero_point"]) == (0.5, -128)
    assert (features["shape"], features["scale"], features["zero_point"]) == ([-1, 8, 8, 4], 128, 3)
    assert facts["operators"] == {"CONV_2D": 1, "PAD": 1, "RELU": 1}
    assert facts["optimised_operators"] == {"CONV_2D": 1}
    assert facts["macs"] == 8 * 8 * 4 * 27 and facts["unsupported"] == []
    assert facts["model_bytes"] >= path.stat().st_size and facts["run_bytes"] >= 8 * 8 * 3

    lines = [" ".join(line.split()) for line in tensord("inspect", path).stdout.splitlines()]
    assert "input image INT8 [-1,8,8,3] scale 0.5, zero point -128" in lines
    assert {"6.91 k MACs", "PAD 1 0", "in all 3 1"} <= set(lines)


def test_the_drawing_has_the_edges_of_the_graph(tmp_path: Path, rng: np.random.Generator) -> None:
    path = convolver(rng).save(tmp_path / "m.tflite")
    drawing = tensord("inspect", path, "--dot", "--disable-passes", "all").stdout
    labels = dict(re.findall(r'^ +(\w+) \[.*label="(\w+)', drawing, re.MULTILINE))
    edges = re.findall(r'(\w+) -> (\w+) \[label=" (.*)"', drawing)
    assert [(labels[a], labels[b], form) for a, b, form in edges] == [
        ("image", "PAD", "INT8 [1,8,8,3]"),
        ("PAD", "CONV_2D", "INT8 [1,10,10,3]"),
        ("CONV_2D", "RELU", "INT8 [1,8,8,4]"),
        ("RELU", "features", "INT8 [1,8,8,4]"),
    ]


def test_all_that_is_unsupported_is_listed_and_names_stay_text(tmp_path: Path) -> None:
    m = Model()
    x = m.input(np.zeros(2, "f4"), name='a"b\\N&lt;\x1b[2J')
    m.output(m.op("Second", m.op("ABS", m.op("First", m.op("First", x)))))
    path = m.save(tmp_path / "m.tflite")
    facts = json.loads(tensord("inspect", path, "--json", code=1).stdout)
    assert facts["unsupported"] == ["operator First (custom)", "operator Second (custom)"]
    assert facts["operators"] == {"First (custom)": 2, "ABS": 1, "Second (custom)": 1}
    text = tensord("inspect", path, code=1).stdout
    assert text.endswith("Unsupported\n  operator First (custom)\n  operator Second (custom)\n")
    drawing = tensord("inspect", path, "--dot", code=1).stdout
    assert drawing.count("(unsupported)") == 3 and r'"a\"b\\N&amp;lt;?[2J"' in drawing


def test_unsupported_onnx_operators_are_listed(tmp_path: Path) -> None:
    x, z = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in "xz")
    nodes = [helper.make_node("First", ["x"], ["y"]), helper.make_node("Second", ["y"], ["z"])]
    save(helper.make_model(helper.make_graph(nodes, "g", [x], [z])), tmp_path / "m.onnx")
    facts = json.loads(tensord("inspect", tmp_path / "m.onnx", "--json", code=1).stdout)
    assert [entry.split()[-1] for entry in facts["unsupported"]] == ["First", "Second"]


def test_a_file_that_is_no_model(tmp_path: Path) -> None:
    (tmp_path / "m.tflite").write_text("<html>")
    done = tensord("inspect", tmp_path / "m.tflite", code=1)
    assert done.stdout == "" and "m.tflite" in done.stderr
    assert "one of" in tensord("inspect", "digits", "--json", "--dot", code=2).stderr
