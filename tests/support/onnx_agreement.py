"""Serves many ONNX models at once, and compares each with ONNX Runtime."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tests.support import coverage
from tests.support.dtypes import Array, strings
from tests.support.onnx_graphs import Graph
from tests.support.oracle import difference
from tests.support.server import RequestError, Server, serve

# Relative and absolute. Other types are exact.
TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-11}


def as_sent(array: Array) -> Array:
    """ONNX's tools hold strings as `str`, and the protocol as `bytes`."""
    return strings(array) if array.dtype.kind in "OUS" else array


def fault_in(
    server: Server,
    name: str,
    feed: Mapping[str, Array],
    expected: Sequence[Array],
    tolerance: float | None = None,
) -> str | None:
    try:
        answers = server.infer(name, {key: as_sent(x) for key, x in feed.items()})
    except RequestError as error:
        return str(error)
    for index, (ours, theirs) in enumerate(zip(answers, expected, strict=True)):
        right = as_sent(np.asarray(theirs))
        relative = TOLERANCES.get(right.dtype.name, 0)
        absolute = relative if tolerance is None else tolerance
        if fault := difference(ours, right, relative, absolute):
            return f"output {index} {fault}"
    return None


def assert_all_agree(
    graphs: Mapping[str, Graph], folder: Path, tolerance: float | None = None
) -> None:
    """With the passes on and off. `tolerance` replaces the absolute one, for integers too."""
    paths = [g.save(folder / f"{name}.onnx") for name, g in graphs.items()]
    expected = {name: g.expected() for name, g in graphs.items()}
    for flags in [], ["--disable-passes", "all"]:
        with serve(folder, "--log-level", "error", *flags, wait_for="/v2/health/live") as server:
            index = server.settled_index(len(graphs))
            faults = {
                name: index[name].get("reason")
                or fault_in(server, name, g.feed, expected[name], tolerance)
                for name, g in graphs.items()
            }
        listed = [f"{name}: {fault}" for name, fault in faults.items() if fault]
        assert not listed, "\n".join([f"with flags {flags}", *listed])
    coverage.record(paths)
