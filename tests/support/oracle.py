"""Serves many small models at once, and compares each answer with an oracle's in every mode."""

import platform
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import numpy.typing as npt

from tests.support import coverage, litert
from tests.support.dtypes import Array, as_array, type_name
from tests.support.model import Model
from tests.support.server import RequestError, StartError, serve

# Rounding error, as (rtol, atol), for cases that state none.
FLOAT_TOLERANCES = {
    "FP16": (2e-3, 1e-3),
    "BF16": (1.6e-2, 1e-2),
    "FP32": (1e-5, 1e-6),
    "COMPLEX64": (1e-5, 1e-6),
    "FP64": (1e-12, 1e-13),
}


@dataclass
class Case:
    """Plain integers, flags and strings must equal the oracle's. Cases may share a model."""

    model: Model
    inputs: Sequence[npt.ArrayLike] | None = None  # By default, the inputs' examples.
    expected: Sequence[npt.ArrayLike] | None = None  # By default, LiteRT's answer.
    label: str = ""
    steps: int = 1  # How far a quantised output may be off in the default mode,
    exact_steps: int = 0  # and with --exact.
    rtol: float | None = None  # A float may be off by atol + rtol * |expected|.
    atol: float | None = None
    same_bits: bool = True  # False where an integer output is rounded from float arithmetic.
    kernels: str = "reference"  # LiteRT's; see litert.RESOLVERS.
    signature: str | None = None
    suffix: str | None = None  # The format to serve, if not the model's own.


@dataclass(frozen=True)
class Mode:
    name: str
    arguments: tuple[str, ...] = ()
    tier: str | None = None

    @property
    def exact(self) -> bool:
        return "--exact" in self.arguments


_IS_X86 = platform.machine() == "x86_64"
_HAS_AMX = "amx_int8" in Path("/proc/cpuinfo").read_text()
MODES = (
    Mode("default"),
    *([Mode("no AMX", tier="avx512vnni")] if _HAS_AMX else []),
    Mode("portable C", tier="c"),
    *([Mode("AVX2", tier="avx2")] if _IS_X86 else []),
    Mode("no passes", ("--disable-passes", "all")),
    Mode("exact", ("--exact",)),
    Mode("exact, portable C", ("--exact",), "c"),
    *([Mode("exact, AVX2", ("--exact",), "avx2")] if _IS_X86 else []),
)


@dataclass
class _Trial:
    case: Case
    path: Path
    inputs: list[Array]
    expected: list[Array] = field(default_factory=list)
    default_answer: list[Array] | None = None
    fault: str | None = None


def difference(actual: Array, expected: Array, rtol: float = 0, atol: float = 0) -> str | None:
    """Says how the arrays differ by more than the tolerance, or gives None."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype}{actual.shape}, expected {expected.dtype}{expected.shape}"
    if rtol or atol or type_name(expected.dtype) in FLOAT_TOLERANCES:
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        wrong = ~np.isclose(actual.astype(wide), expected.astype(wide), rtol, atol, equal_nan=True)
    else:
        wrong = np.asarray(actual != expected)
    if not wrong.any():
        return None
    return (
        f"has {wrong.sum()} of {wrong.size} wrong, first at {np.argwhere(wrong)[0].tolist()}: "
        f"{actual[wrong][:6].tolist()}, expected {expected[wrong][:6].tolist()}"
    )


def _judge(trial: _Trial, answer: list[Array], mode: Mode) -> str | None:
    case = trial.case
    declared = case.model.entry(case.signature).outputs
    if len(answer) != len(trial.expected):
        return f"{len(answer)} outputs, expected {len(trial.expected)}"
    for index, (actual, expected) in enumerate(zip(answer, trial.expected, strict=True)):
        if tolerance := FLOAT_TOLERANCES.get(type_name(expected.dtype)):
            rtol = tolerance[0] if case.rtol is None else case.rtol
            atol = tolerance[1] if case.atol is None else case.atol
            fault = difference(actual, expected, rtol, atol)
        else:
            steps = case.exact_steps if mode.exact else case.steps
            fault = difference(actual, expected, atol=steps if declared[index].quant else 0)
            if not fault and trial.default_answer and case.same_bits and not mode.exact:
                fault = difference(actual, trial.default_answer[index])
                fault = fault and f"{fault} (as in the default mode)"
        if fault:
            return f"output {index} {fault}"
    return None


def _ask(trials: Sequence[_Trial], mode: Mode) -> None:
    paths = dict.fromkeys(trial.path for trial in trials)
    env = {"TENSORD_CPU": mode.tier} if mode.tier else {}
    with serve(*paths, *mode.arguments, env=env) as server:
        for trial in trials:
            case, name = trial.case, trial.path.stem
            names = (str(tensor.name) for tensor in case.model.entry(case.signature).inputs)
            inputs = dict(zip(names, trial.inputs, strict=True))
            parameters = {"signature": case.signature} if case.signature else {}
            try:
                answer = server.infer(name, inputs, **parameters)
            except RequestError as error:
                trial.fault = f"{mode.name}: {error}"
                continue
            except OSError as error:
                raise AssertionError(f"{mode.name}: no answer to {case.model}") from error
            if fault := _judge(trial, answer, mode):
                trial.fault = f"{mode.name}: {fault}"
            trial.default_answer = trial.default_answer or answer


def _run_mode(trials: Sequence[_Trial], mode: Mode) -> None:
    """If the server dies as it loads the models, halves the list until the cause is found."""
    try:
        if trials:
            _ask(trials, mode)
    except StartError as error:
        if len(trials) == 1:
            trials[0].fault = f"{mode.name}: {error}"
            return
        for half in trials[: len(trials) // 2], trials[len(trials) // 2 :]:
            if sum(trial.fault is not None for trial in trials) < 3:
                _run_mode(half, mode)
        if not any(trial.fault for trial in trials):
            raise


def _prepare(cases: Sequence[Case], folder: Path) -> list[_Trial]:
    trials, jobs = [], []
    paths: dict[tuple[Model, str], Path] = {}
    for index, case in enumerate(cases):
        model, suffix = case.model, case.suffix or case.model.suffix
        if (model, suffix) not in paths:
            paths[model, suffix] = model.save(folder / f"case{index}{suffix}")
        given = litert.examples(model, case.signature) if case.inputs is None else case.inputs
        trial = _Trial(case, paths[model, suffix], [as_array(value) for value in given])
        trials.append(trial)
        if case.expected is None:
            content = trial.path.read_bytes() if suffix == ".tflite" else model.tflite()
            jobs.append((trial, litert.Job(content, trial.inputs, case.kernels, case.signature)))
        else:
            trial.expected = [as_array(value) for value in case.expected]
    for (trial, _), result in zip(jobs, litert.run_all([job for _, job in jobs]), strict=True):
        if isinstance(result, litert.LiteRTError):
            trial.fault = f"the oracle failed: {result}"
        else:
            trial.expected = result
    return trials


def _is_quantised(model: Model) -> bool:
    return any(tensor.quant for subgraph in model.subgraphs for tensor in subgraph.tensors)


def check(cases: Case | Iterable[Case], modes: Sequence[Mode] = MODES) -> None:
    """Fails with a list of the cases that tensord gets wrong in any mode."""
    __tracebackhide__ = True
    listed = [cases] if isinstance(cases, Case) else list(cases)
    assert listed, "there are no cases"
    with tempfile.TemporaryDirectory() as folder:
        trials = _prepare(listed, Path(folder))
        for mode in modes:
            sound = [trial for trial in trials if not trial.fault]
            _run_mode([t for t in sound if not mode.exact or _is_quantised(t.case.model)], mode)
        models = {trial.path: trial.case.model for trial in trials if trial.default_answer}
        if not any(trial.fault for trial in trials):
            coverage.record(models)
            for path, model in models.items():
                coverage.record_narrow_weights(model, path)
    faults = [
        f"case {index} {trial.case.label}: {trial.fault}\n    {trial.case.model}"
        for index, trial in enumerate(trials)
        if trial.fault
    ]
    if faults:
        raise AssertionError("\n".join([f"{len(faults)} of {len(trials)} failed", *faults[:12]]))
