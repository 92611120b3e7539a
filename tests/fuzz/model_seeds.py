"""A pytest plugin that saves the integration tests' models as seeds, in place of checking them.

    FUZZ_SEEDS=FOLDER pytest -p tests.fuzz.model_seeds tests/integration/ops

Of the models with the same operators, types and kinds of attribute it keeps the smallest. The
tests' own results mean nothing in such a run.
"""

import contextlib
import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pytest

from tests import support
from tests.support import Case, Model, graph_file, litert, oracle, server
from tests.support.model import Node
from tests.support.onnx_graphs import Graph

MOST_BYTES = 8000
MOST_ELEMENTS = 2000
smallest: dict[tuple[str, str], tuple[int, Model]] = {}
onnx_files: set[bytes] = set()
serialised = Graph.serialised


def words(node: Node) -> list[str]:
    """The attributes that choose a method."""
    texts = (value for value in node.attributes.values() if isinstance(value, str))
    return [text for text in texts if not text.startswith(("RELU", "SAME", "VALID", "NONE"))]


def keep(model: Model, use: str = "checked") -> None:
    for tensor in model.inputs:  # Some tests send every value of a type.
        if tensor.example is not None and tensor.example.size > MOST_ELEMENTS // 4:
            tensor.example = tensor.example[tuple(slice(40) for _ in tensor.example.shape)]
            tensor.shape = tensor.example.shape
    nodes = [node for subgraph in model.subgraphs for node in subgraph.nodes]
    tensors = [tensor for subgraph in model.subgraphs for tensor in subgraph.tensors]
    arrays = [a for tensor in tensors for a in (tensor.data, tensor.example) if a is not None]
    size = sum(max(array.size, 1) if array.size else MOST_ELEMENTS // 4 for array in arrays)
    kind = [
        (
            node.op,
            [t and t.type for t in [*node.inputs, *node.outputs]],
            sorted(node.attributes),
            words(node),
        )
        for node in nodes
    ]
    key = (
        model.nodes[-1].op if model.nodes else "none",
        f"{use}{kind}{[bool(t.sparsity) for t in tensors]}",
    )
    if size < smallest.get(key, (MOST_ELEMENTS,))[0]:
        smallest[key] = size, model


def collect(cases: Case | Iterable[Case], *_: Any, **__: Any) -> None:
    for case in [cases] if isinstance(cases, Case) else cases:
        keep(case.model)


def collect_saved(model: Model, path: Path) -> Path:
    """For the tests that start a server themselves, many of them to see a refusal."""
    keep(model, "served")
    return path


def collect_onnx(graph: Graph) -> bytes:
    onnx_files.add(content := serialised(graph))
    return content


def skip(*_: Any, **__: Any) -> Any:
    pytest.skip("only collecting models")


def pytest_configure() -> None:
    support.check = oracle.check = collect
    support.serve = server.serve = skip
    Graph.serialised = collect_onnx  # type: ignore[assignment, method-assign]
    Model.save = collect_saved  # type: ignore[assignment, method-assign]
    litert.run_all = skip


def save(target: str, name: str, content: bytes) -> None:
    folder = Path(os.environ["FUZZ_SEEDS"], target)
    folder.mkdir(parents=True, exist_ok=True)
    if len(content) <= MOST_BYTES:
        (folder / f"{name}-{zlib.crc32(content):08x}").write_bytes(content)


def pytest_sessionfinish() -> None:
    for (name, _), (_, model) in smallest.items():
        # Each format lacks something that some models have.
        with contextlib.suppress(TypeError):
            save("graph", name, graph_file.text(model).encode())
        if model.suffix != ".json":
            save("tflite", name, model.circle() if model.suffix == ".circle" else model.tflite())
    for content in onnx_files:
        save("onnx", "test", content)
