"""The operators of ai.onnx.ml one at a time, against ONNX Runtime."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.support import Array, RequestError, coverage, covers, refusal, serve
from tests.support.onnx_graphs import Graph, session

Case = tuple[onnx.ModelProto, dict[str, Array]]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
VALUES = [-np.inf, -1.5, -0.0, 0, 0.1, 1, 2, np.inf, np.nan]


def single(op: str, *inputs: Array, outputs: int = 1, opset: int = 3, **attributes: Any) -> Case:
    g = Graph()
    g.output(
        *g.ops(
            outputs, op, *(g.input(x, free=[0]) for x in inputs), domain="ai.onnx.ml", **attributes
        )
    )
    model = g.model()
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", opset))
    return model, g.feed


def check(cases: Iterator[Case], folder: Path) -> None:
    listed = list(cases)
    for i, (model, _) in enumerate(listed):
        onnx.save(model, folder / f"m{i}.onnx")
    with serve(folder) as server:
        for i, (model, feed) in enumerate(listed):
            expected = session(model.SerializeToString()).run(None, feed)
            sent = {
                name: np.vectorize(str.encode, [object])(x) if x.dtype == object else x
                for name, x in feed.items()
            }
            for answer, wanted in zip(server.infer(f"m{i}", sent), expected, strict=True):
                what = f"case {i}: {helper.printable_node(model.graph.node[0])[:1500]}"
                assert (answer.dtype, answer.shape) == (wanted.dtype, wanted.shape), what
                if wanted.dtype == object:
                    assert [word.decode() for word in answer.flat] == list(wanted.flat), what
                else:
                    # Near 0.5, the formula for PROBIT keeps only half of a float's digits.
                    floor = 1e-3 if b"PROBIT" in model.SerializeToString() else 2e-5
                    np.testing.assert_allclose(answer, wanted, 1e-4, floor, err_msg=what)
    coverage.record(folder.iterdir())


def floats(rng: np.random.Generator, count: int, low: float = -1, high: float = 1) -> list[float]:
    return rng.uniform(low, high, count).tolist()


def feature_cases(rng: np.random.Generator) -> Iterator[Case]:
    words = np.array([["a", "é"], ["", "other"], ["b", "a"]], object)
    for dtype in (np.float32, np.float64, np.int64, np.int32):
        x = rng.uniform(-4, 4, (5, 3)).astype(dtype)
        x[1] = 0
        yield single("Scaler", x, offset=floats(rng, 3), scale=floats(rng, 3))
        yield single("Scaler", x, offset=[0.5], scale=[3.0])
        yield single("ArrayFeatureExtractor", x, np.array([[2, 0], [0, 1]]))
        yield single("ArrayFeatureExtractor", x[0], np.array([2, 0]))
        yield single("FeatureVectorizer", x, x, x, inputdimensions=[2, 3, 5])
        yield from (single("Normalizer", x, norm=norm) for norm in ("MAX", "L1", "L2"))
        if dtype != np.int32:
            yield single("OneHotEncoder", x, cats_int64s=[2, 0, -1])
    x = np.array([[1, np.nan, 3], [-np.nan, -0.0, 1]], np.float32)
    yield single("Binarizer", np.nan_to_num(x), threshold=1.0)
    yield single("Imputer", x, imputed_value_floats=[7.0, 8, 9], replaced_value_float=np.nan)
    yield single("Imputer", x, imputed_value_floats=[7.0], replaced_value_float=1.0)
    yield single("OneHotEncoder", words, cats_strings=["é", "a", ""])
    yield single("ArrayFeatureExtractor", words, np.array([1]))
    whole = np.array([[1, 2, 2**40], [0, -1, 1]])
    yield single("Imputer", whole, imputed_value_int64s=[4, 5, 6], replaced_value_int64=1)
    for given in (words, whole):
        defaults = {"default_string": "none", "default_int64": 9}
        yield single(
            "CategoryMapper", given, cats_strings=["a", "é"], cats_int64s=[2**40, 1], **defaults
        )
        yield single("LabelEncoder", given, opset=1, classes_strings=["b", "a"], **defaults)
    lists = {"strings": ["é", "", "a"], "int64s": [2**40, -1, 1], "floats": [0.0, 3.0, np.nan]}
    for (keys, given), values in itertools.product(
        zip(lists, (words, whole, x), strict=True), lists
    ):
        yield single(
            "LabelEncoder",
            given,
            opset=4,
            **{f"keys_{keys}": lists[keys], f"values_{values}": lists[values]},
        )
    tensors = {"keys_tensor": [3.0, 1], "values_tensor": [0.1, 0.2], "default_tensor": [0.3]}
    yield single(
        "LabelEncoder",
        x.astype(float),
        opset=4,
        **{k: numpy_helper.from_array(np.array(v)) for k, v in tensors.items()},
    )


@covers("FIND_KEY", "INT64 FP32 FP64 BYTES", "ONNX Runtime")
def test_features(rng: np.random.Generator, tmp_path: Path) -> None:
    check(feature_cases(rng), tmp_path)


def linear_cases(rng: np.random.Generator) -> Iterator[Case]:
    x = rng.uniform(0, 1, (20, 3)).astype(np.float32)
    for transform, count in itertools.product(TRANSFORMS, (1, 2, 3)):
        low = 0 if transform == "PROBIT" else -0.25
        weights = {
            "coefficients": floats(rng, 3 * count, low, 0.25),
            "intercepts": floats(rng, count, low, 0.25),
        }
        yield single("LinearRegressor", x, targets=count, post_transform=transform, **weights)
        if count > 1 or transform == "NONE":
            labels = list("xyz")[: max(count, 2)]
            yield single(
                "LinearClassifier",
                x,
                outputs=2,
                classlabels_strings=labels,
                post_transform=transform,
                **weights,
            )
    for kernel, count in itertools.product(("LINEAR", "POLY", "RBF", "SIGMOID"), (2, 4)):
        sizes, pairs = [2, 1, 3, 2][:count], count * (count - 1) // 2
        shared = {
            "kernel_type": kernel,
            "kernel_params": [0.7, -0.4, 3.0],
            "support_vectors": floats(rng, 3 * sum(sizes)),
        }
        yield single(
            "SVMRegressor",
            x,
            n_supports=sum(sizes),
            coefficients=floats(rng, sum(sizes)),
            rho=[0.1],
            one_class=count // 4,
            **shared,
        )
        shared |= {
            "vectors_per_class": sizes,
            "rho": floats(rng, pairs, -0.2, 0.2),
            "classlabels_ints": [7, 5, 3, 1][:count],
        }
        shared["coefficients"] = floats(rng, (count - 1) * sum(sizes))
        yield single("SVMClassifier", x, outputs=2, **shared)
        yield single(
            "SVMClassifier",
            x.astype(float),
            outputs=2,
            prob_a=floats(rng, pairs),
            prob_b=floats(rng, pairs),
            **shared,
        )
    plain = {"kernel_type": "LINEAR", "kernel_params": [0.0, 0.0, 0.0], "rho": [0.5]}
    yield single("SVMRegressor", x, n_supports=0, coefficients=floats(rng, 3), **plain)
    yield single(
        "SVMClassifier",
        x,
        outputs=2,
        coefficients=floats(rng, 9),
        classlabels_ints=[1, 2, 3],
        post_transform="SOFTMAX",
        **plain,
    )


def test_linear_models_and_svms(rng: np.random.Generator, tmp_path: Path) -> None:
    check(linear_cases(rng), tmp_path)


def listed_trees(
    rng: np.random.Generator, prefix: str, targets: list[list[int]], low: float, modes: list[str]
) -> dict[str, Any]:
    """A full tree of depth 3 for each list of targets that its leaves vote for."""
    nodes = [(3 * tree + 1, node) for tree in range(len(targets)) for node in range(15)]
    votes = [
        (3 * tree + 1, leaf, target)
        for tree, some in enumerate(targets)
        for leaf in range(7, 15)
        for target in some
    ]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_featureids": rng.integers(0, 3, len(nodes)).tolist(),
        "nodes_modes": [str(rng.choice(modes)) if node < 7 else "LEAF" for _, node in nodes],
        "nodes_values": rng.choice(VALUES, len(nodes)).tolist(),
        "nodes_truenodeids": [2 * node + 1 if node < 7 else 0 for _, node in nodes],
        "nodes_falsenodeids": [2 * node + 2 if node < 7 else 0 for _, node in nodes],
        "nodes_missing_value_tracks_true": rng.integers(0, 2, len(nodes)).tolist(),
        **{
            f"{prefix}_{name}": [vote[i] for vote in votes]
            for i, name in enumerate(["treeids", "nodeids", "ids"])
        },
        f"{prefix}_weights": floats(rng, len(votes), low, 1 / len(targets)),
    }


def indexed_trees(rng: np.random.Generator, dtype: Any, targets: list[int]) -> dict[str, Any]:
    """Three trees of a root and two splits under it, with a target for each of the 12 leaves."""
    modes = rng.integers(0, 7, 9)
    members = [
        value for _ in modes[modes == 6] for value in (*rng.choice(3, 2, replace=False), np.nan)
    ]
    tensors = {"nodes_splits": rng.choice(VALUES[:-1], 9), "leaf_weights": rng.random(12)}
    tensors |= {"membership_values": np.array(members)} if members else {}
    trues = [at for t in range(3) for at in (3 * t + 1, 4 * t, 4 * t + 2)]
    return {name: numpy_helper.from_array(x.astype(dtype)) for name, x in tensors.items()} | {
        "nodes_modes": numpy_helper.from_array(modes.astype(np.uint8)),
        "nodes_featureids": rng.integers(0, 3, 9).tolist(),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, 9).tolist(),
        "nodes_truenodeids": trues,
        "nodes_falsenodeids": [at + 1 for at in trues],
        "nodes_trueleafs": [0, 1, 1] * 3,
        "nodes_falseleafs": [0, 1, 1] * 3,
        "tree_roots": [0, 3, 6],
        "leaf_targetids": targets,
    }


def tree_cases(rng: np.random.Generator) -> Iterator[Case]:
    x = rng.choice(VALUES, (200, 3)).astype(np.float32)
    layouts = [[[0]] * 5, [[0], [2], [1], [2], [2]], [[0, 1, 2], [1], [0, 2]]]
    for how, targets, modes in itertools.product(
        ("SUM", "AVERAGE", "MIN", "MAX"), layouts, (MODES, MODES[:4])
    ):
        count = max(map(max, targets)) + 1
        trees = listed_trees(rng, "target", targets, -1, modes)
        yield single(
            "TreeEnsembleRegressor",
            x,
            n_targets=count,
            aggregate_function=how,
            base_values=floats(rng, count),
            **trees,
        )
    for transform in TRANSFORMS:
        low = 0 if transform == "PROBIT" else -0.2
        for targets in layouts:
            trees = listed_trees(rng, "target", targets, low, MODES)
            yield single(
                "TreeEnsembleRegressor",
                x,
                n_targets=max(map(max, targets)) + 1,
                post_transform=transform,
                **trees,
            )
        trees = listed_trees(rng, "class", layouts[2], low, MODES[:4])
        yield single(
            "TreeEnsembleClassifier",
            x,
            outputs=2,
            classlabels_strings=list("xyz"),
            post_transform=transform,
            **trees,
        )
    for (transform, low), base in itertools.product(
        [("NONE", 0), ("NONE", -0.2), ("LOGISTIC", -0.2)], ({}, {"base_values": [0.05]})
    ):
        trees = listed_trees(rng, "class", layouts[0], low, MODES[:4]) | base
        yield single(
            "TreeEnsembleClassifier",
            x,
            outputs=2,
            classlabels_int64s=[0, 1],
            post_transform=transform,
            **trees,
        )
    trees = listed_trees(rng, "target", layouts[0], -1, MODES)
    trees["nodes_values_as_tensor"] = numpy_helper.from_array(np.array(trees.pop("nodes_values")))
    yield single(
        "TreeEnsembleRegressor",
        rng.choice([*VALUES, np.nextafter(0.1, 1)], (200, 3)),
        n_targets=1,
        **trees,
    )
    for how, dtype, leaves in itertools.product(
        range(4), (np.float32, np.float64), ([0] * 4 + [1] * 8, [0, 1] * 6)
    ):
        trees = indexed_trees(rng, dtype, leaves)
        yield single(
            "TreeEnsemble",
            x.astype(dtype),
            opset=5,
            n_targets=2,
            aggregate_function=how,
            post_transform=3 * (how == 1),
            **trees,
        )


@covers("TREE_ENSEMBLE", "FP32 FP64", "ONNX Runtime")
def test_trees(rng: np.random.Generator, tmp_path: Path) -> None:
    check(tree_cases(rng), tmp_path)


def test_transforms_are_numbered_as_the_specification_says(
    rng: np.random.Generator, tmp_path: Path
) -> None:
    """ONNX Runtime has these two the other way round."""
    x, trees = rng.choice(VALUES, (9, 3)).astype("f4"), indexed_trees(rng, np.float32, [0, 1] * 6)
    for number in range(3):
        model, feed = single(
            "TreeEnsemble", x, opset=5, n_targets=2, post_transform=number, **trees
        )
        onnx.save(model, tmp_path / f"m{number}.onnx")
    powers = np.exp(session(tmp_path / "m0.onnx").run(None, feed)[0])
    with serve(tmp_path) as server:
        np.testing.assert_allclose(
            server.infer("m1", feed)[0], powers / powers.sum(1, keepdims=True), 1e-5
        )
        np.testing.assert_allclose(server.infer("m2", feed)[0], powers / (1 + powers), 1e-5)


def test_a_map_input_is_served_as_its_columns(tmp_path: Path) -> None:
    cases: list[tuple[str, dict[str, Any], dict[Any, float]]] = [
        ("DictVectorizer", {"string_vocabulary": ["c", "a", "b"]}, {"c": 1.5, "b": 2.5}),
        ("CastMap", {"map_form": "SPARSE", "max_map": 3, "cast_to": "TO_INT64"}, {0: 1.5, 2: 2.5}),
    ]
    for op, attributes, row in cases:
        model, _ = single(op, np.zeros(1), **attributes)
        keys = TensorProto.STRING if op == "DictVectorizer" else TensorProto.INT64
        source = model.graph.input[0]
        source.type.CopyFrom(
            helper.make_map_type_proto(keys, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
        )
        onnx.save(model, tmp_path / "m.onnx")
        (expected,) = session(model.SerializeToString()).run(None, {source.name: row})
        with serve(tmp_path / "m.onnx") as server:
            assert server.metadata("m")["inputs"][0]["shape"] == [-1, 3]
            np.testing.assert_array_equal(
                server.infer("m", [np.array([[1.5, 0, 2.5]], "f4")])[0], expected
            )


def test_faults_are_named(rng: np.random.Generator, tmp_path: Path) -> None:
    path, x = tmp_path / "m.onnx", np.zeros([1, 3], np.float32)
    trees = listed_trees(rng, "target", [[0]], 0, MODES)
    for message, change in {
        "cycle": {"nodes_truenodeids": [1, 0] + [7] * 13},
        "has no node 99": {"nodes_falsenodeids": [99] * 15},
        "test feature 3": {"nodes_featureids": [3] * 15},
        "'nodes_values' has 2 elements; expected 15": {"nodes_values": [1.0, 2.0]},
    }.items():
        onnx.save(single("TreeEnsembleRegressor", x, n_targets=1, **trees | change)[0], path)
        assert message in refusal(path)
    onnx.save(single("OneHotEncoder", np.array([1]), cats_int64s=[1, 2], zeros=0)[0], path)
    with serve(path) as server, pytest.raises(RequestError, match="5 is no known category"):
        server.infer("m", [np.array([1, 5])])
