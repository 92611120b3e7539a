"""Judges tensord's answers for a whole TFLite model, where rounding differences add up."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from tests.support import litert
from tests.support.dtypes import Array, numpy_type
from tests.support.oracle import difference
from tests.support.server import Server

_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_VERSION_FIELD = 8  # In an OperatorCode's vtable.

# The RMS error that is always allowed, by the bytes in an integer. LiteRT's back ends round 16-bit
# layers alike, so their spread says nothing there; 16 steps are a sixteenth of an 8-bit one.
_STEPS = {1: 1, 2: 16}


def sample(rng: np.random.Generator, shape: Sequence[int], dtype: type) -> Array:
    """Noise at several scales, so that an image has shapes in it as well as grain."""
    kind = numpy_type(dtype)
    if kind.kind == "i" and kind.itemsize >= 4:
        return rng.integers(0, 100, shape).astype(kind)  # Token ids.
    unit = rng.normal(0, 0.15, shape)
    for cell in (4, 16):
        coarse = rng.normal(0, 0.25, [-(-size // cell) for size in shape])
        unit += coarse[np.ix_(*(np.arange(size) // cell for size in shape))]
    unit = unit.clip(-1, 1)
    if kind.kind == "f":
        return unit.astype(kind)
    limits = np.iinfo(kind)
    return np.rint(np.interp(unit, [-1, 1], [limits.min, limits.max])).astype(kind)


def _for_reference_kernels(content: bytes) -> bytes:
    """The reference resolver lists TILE only up to version 2, though it has the one kernel that
    the others have. Without this, the whole model would fall back to the optimised kernels."""
    file, patched = schema.Model.GetRootAs(content), bytearray(content)
    for index in range(file.OperatorCodesLength()):
        code = file.OperatorCodes(index)
        if code.BuiltinCode() == schema.BuiltinOperator.TILE and code.Version() > 2:
            patched[code._tab.Pos + code._tab.Offset(_VERSION_FIELD)] = 2
    return bytes(patched)


def _stacked(runs: Sequence[Sequence[Array]]) -> list[Array]:
    return [np.stack(output) for output in zip(*runs, strict=True)]


def _rms(a: Array, b: Array | float) -> float:
    return float(np.sqrt(np.mean(np.square(a.astype(np.float64) - b))))


@dataclass
class Reference:
    """Inputs for a model, and the answers of each of LiteRT's back ends that can run it."""

    name: str
    inputs: list[list[Array]]
    answers: dict[str, list[Array]]
    is_integer: bool

    @classmethod
    def of(cls, path: Path, count: int, rng: np.random.Generator) -> "Reference":
        content = _for_reference_kernels(path.read_bytes())
        loaded = Interpreter(model_content=content)
        ports = loaded.get_input_details()
        inputs = [[sample(rng, p["shape"], p["dtype"]) for p in ports] for _ in range(count)]
        answers = {}
        for kernels in litert.RESOLVERS:
            results = litert.run_all([litert.Job(content, x, kernels) for x in inputs])
            runs = [result for result in results if isinstance(result, list)]
            if len(runs) == count:
                answers[kernels] = _stacked(runs)
        assert answers, f"LiteRT cannot run {path.name}: {results[0]}"
        is_integer = "reference" in answers and all(
            np.issubdtype(node["result_types"][0], np.integer)
            for node in loaded._get_ops_details()
            if node["op_name"] in _WEIGHTED
        )
        return cls(path.stem, inputs, answers, is_integer)

    def ask(self, server: Server) -> list[Array]:
        return _stacked([server.infer(self.name, inputs) for inputs in self.inputs])

    def fault(self, answer: Sequence[Array], exact: bool) -> str | None:
        """With `exact`, an integer model must equal the reference kernels. Otherwise an output may
        be twice as far from the nearest back end as the back ends are from each other."""
        for index, (actual, *peers) in enumerate(zip(answer, *self.answers.values(), strict=True)):
            is_float = actual.dtype.kind == "f"
            if (actual.dtype, actual.shape) != (peers[0].dtype, peers[0].shape):
                return f"output {index} {difference(actual, peers[0])}"
            if exact and self.is_integer:
                if fault := difference(actual, peers[0], *((1e-5, 1e-6) if is_float else ())):
                    return f"output {index} {fault}"
                continue
            spread = max(_rms(a, b) for a, b in itertools.product(peers, peers))
            rounding = 1e-4 * _rms(peers[0], 0) if is_float else _STEPS.get(actual.itemsize, 0)
            error, allowed = min(_rms(actual, peer) for peer in peers), max(2 * spread, rounding)
            if not error <= allowed:
                return f"output {index} is off by {error:.3g} RMS, and may be by {allowed:.3g}"
        return None
