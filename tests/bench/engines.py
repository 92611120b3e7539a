"""Times tensord beside LiteRT, ONNX Runtime and OpenVINO, and writes docs/performance.md."""

import argparse
import contextlib
import dataclasses
import importlib.metadata
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from ai_edge_litert.interpreter import Interpreter

from scripts.onnx_models import crops
from tests.bench import chart, report
from tests.bench import results as names
from tests.bench.entrants import Entrant, Inputs, LiteRT, OnnxRuntime, OpenVino, Tensord
from tests.bench.results import Result, Run
from tests.support import BINARY, Array, litert, serve
from tests.support.server import ROOT
from tests.support.whole_models import sample

CASES = 3
TURN_SECONDS, FEWEST_RUNS_IN_A_TURN = 0.02, 2
# Around a turn on two threads. Before it, the scheduler needs time to part them; after it,
# XNNPACK's second thread spins for a while, and would slow whoever came next.
SETTLING_SECONDS = 0.03

CORES = sorted(os.sched_getaffinity(0))
TWO_THREADED = (names.TWO_THREADS, names.LITERT_TWO_THREADS)


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def pin(entrant: str) -> None:
    """Pins this thread. Threads and processes that it then starts inherit its cores."""
    os.sched_setaffinity(0, CORES[-2:] if entrant in TWO_THREADED else CORES[-1:])


def study_tflite(path: Path, rng: np.random.Generator) -> tuple[Result, list[Inputs]]:
    loaded = Interpreter(str(path), experimental_op_resolver_type=litert.RESOLVERS["optimised"])
    layers = {
        (np.dtype(node["operand_types"][0]), np.dtype(node["operand_types"][1]))
        for node in loaded._get_ops_details()
        if any(word in node["op_name"] for word in ("CONV_2D", "FULLY_CONNECTED", "LSTM"))
    }
    if any(data.itemsize == 1 for data, _ in layers):
        result = Result(path.stem, names.EIGHT_BIT, "int8")
    elif any(weights.itemsize == 1 for _, weights in layers):
        result = Result(path.stem, names.MIXED, "")
    else:
        result = Result(path.stem, names.FLOAT, "fp32")
    ports = list(enumerate(loaded.get_input_details()))
    return result, [
        {str(i): sample(rng, port["shape"], port["dtype"]) for i, port in ports}
        for _ in range(CASES)
    ]


def onnx_input(port: onnx.ValueInfoProto, rng: np.random.Generator) -> Array:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
    sizes = [axis.dim_value for axis in port.type.tensor_type.shape.dim]
    free = (1, 3, report.IMAGE_SIZE, report.IMAGE_SIZE) if len(sizes) == 4 else (1,)
    shape = [
        size or (free[axis] if axis < len(free) else report.TEXT_LENGTH)
        for axis, size in enumerate(sizes)
    ]
    # Beside the tokens, an encoder takes a mask that keeps them all and their segment's number.
    if dtype.kind == "i" and ("mask" in port.name or "type" in port.name):
        return np.full(shape, "mask" in port.name, dtype)
    # Noise is far from what a network was calibrated on, and there two right engines drift apart.
    photos = list(crops())
    if dtype.kind == "f" and tuple(shape) == photos[0].shape:
        return photos[rng.integers(len(photos))].astype(dtype)
    return sample(rng, shape, dtype.type)


def study_onnx(path: Path, rng: np.random.Generator) -> tuple[Result, list[Inputs]]:
    graph = onnx.load(path, load_external_data=False).graph
    constants = {tensor.name for tensor in graph.initializer}
    ports = [port for port in graph.input if port.name not in constants]
    is_quantised = any("quantize" in node.op_type.lower() for node in graph.node)
    result = Result(path.stem, names.ONNX, "int8" if is_quantised else "fp32")
    return result, [{port.name: onnx_input(port, rng) for port in ports} for _ in range(CASES)]


def answers_of(entrant: Entrant, cases: Sequence[Inputs]) -> list[Array]:
    """For each output, its values in all the cases."""
    runs = [entrant.answer(inputs) for inputs in cases]
    return [
        np.concatenate([value.astype(np.float64).ravel() for value in output])
        for output in zip(*runs, strict=True)
    ]


def agrees(
    answers: Sequence[Array], native: Sequence[Array], plain: Sequence[Array], tolerance: float
) -> bool:
    """`native` and `plain` come from one runtime, with and without its optimisations."""

    def rms(values: Array) -> float:
        return float(np.sqrt(np.mean(np.square(values))))

    return [len(output) for output in answers] == [len(output) for output in native] and all(
        min(rms(given - one), rms(given - other))
        <= max(2 * rms(one - other), tolerance * float(one.std()))
        for given, one, other in zip(answers, native, plain, strict=True)
        if len(given)
    )


def entries(
    path: Path, result: Result, example: Inputs, run: Run, running: contextlib.ExitStack
) -> Iterator[tuple[str, Callable[[], Entrant]]]:
    def tensord(threads: int, *flags: str, tier: str = run.tier) -> Callable[[], Entrant]:
        arguments = (str(path), "--name=model", f"--workers={threads}", *flags)
        return lambda: Tensord(running.enter_context(serve(*arguments, env={"TENSORD_CPU": tier})))

    yield names.TENSORD, tensord(1)
    yield names.OPENVINO, lambda: OpenVino(path, example)
    if result.arithmetic == "fp32" and result.group == names.ONNX:
        yield names.OPENVINO_DEFAULT, lambda: OpenVino(path, example, in_fp32=False)
        for precision, name in names.REDUCED.items():
            yield name, tensord(1, f"--precision={precision}")
    if result.group in (names.EIGHT_BIT, names.MIXED):
        yield names.EXACT, tensord(1, "--exact")
    for tier, name in names.CAPPED.items():
        is_the_same = tier == "avx512vnni" and result.arithmetic == "fp32"
        if tier in run.peaks and tier != run.tier and not is_the_same:
            yield name, tensord(1, tier=tier)
    if len(CORES) > 1:
        yield names.TWO_THREADS, tensord(2)
    if len(CORES) > 1 and result.group != names.ONNX:
        yield names.LITERT_TWO_THREADS, lambda: LiteRT(path, threads=2)


def take_turn(name: str, entrant: Entrant, cases: Sequence[Inputs]) -> list[float]:
    pin(name)
    settled = time.monotonic() + SETTLING_SECONDS
    entrant.time(cases[-1])  # Its weights come back into the caches.
    while name in TWO_THREADED and time.monotonic() < settled:
        entrant.time(cases[-1])
    times: list[float] = []
    end = time.monotonic() + TURN_SECONDS
    while len(times) < FEWEST_RUNS_IN_A_TURN or time.monotonic() < end:
        times.append(entrant.time(cases[len(times) % len(cases)]))
    if name == names.LITERT_TWO_THREADS:
        time.sleep(SETTLING_SECONDS)
    return times


def count_macs(path: Path, server: Tensord, example: Inputs) -> int:
    shapes = [
        f"--shape={name}={list(value.shape)}"
        for name, value in zip(server.names, example.values(), strict=True)
        if value.ndim
    ]
    measured = output_of(BINARY, "bench", path, *shapes, "--runs=1", "--warm-up=0", "--json")
    return json.loads(measured)["macs"]


def race(path: Path, run: Run) -> Result:
    pin(names.TENSORD)
    is_onnx = path.suffix == ".onnx"
    result, cases = (study_onnx if is_onnx else study_tflite)(path, np.random.default_rng(0))
    native = OnnxRuntime(path) if is_onnx else LiteRT(path)
    expected = answers_of(native, cases)
    plain = expected
    with contextlib.suppress(RuntimeError):  # Some custom operators exist only in XNNPACK.
        other = OnnxRuntime(path, optimised=False) if is_onnx else LiteRT(path, kernels="optimised")
        plain = answers_of(other, cases)
    tolerance = (
        report.FLOAT_TOLERANCE if result.arithmetic == "fp32" else report.QUANTISED_TOLERANCE
    )

    field: dict[str, Entrant] = {result.native_peer: native}
    with contextlib.ExitStack() as running:
        for name, make in entries(path, result, cases[0], run, running):
            pin(name)
            try:
                entrant = make()
                answers = answers_of(entrant, cases)
            except Exception as error:  # OpenVINO's front ends raise several unrelated types.
                print(
                    f"{path.stem}: {name}: {' '.join(str(error).split())[-160:]}", file=sys.stderr
                )
                result.faults[name] = names.FAILS
                continue
            is_reduced = name in (names.OPENVINO_DEFAULT, *names.REDUCED.values())
            allowed = report.QUANTISED_TOLERANCE if is_reduced else tolerance
            if agrees(answers, expected, plain, allowed):
                field[name] = entrant
            else:
                result.faults[name] = names.DIFFERS
        if isinstance(server := field.get(names.TENSORD), Tensord):
            result.macs = count_macs(path, server, cases[0])
        times: dict[str, list[float]] = {name: [] for name in field}
        for _ in range(run.rounds):
            for name, entrant in field.items():
                times[name] += take_turn(name, entrant, cases)
    result.ms = {name: statistics.median(values) for name, values in times.items()}
    return result


def peak_programs(tiers: Sequence[str], in_use: str) -> dict[str, Path]:
    """By tier. AMX has none, and a CPU with AVX-512 need not have AVX-VNNI."""
    left_out = {"c", "amx"} | ({"avxvnni"} - {in_use})
    return {
        name: BINARY.parent / "tests" / "bench" / f"peak_{name}"
        for name in tiers[: tiers.index(in_use) + 1]
        if name not in left_out
    }


def start_run(rounds: int) -> Run:
    pin(names.TENSORD)
    version, tiers, tier = (
        line.split(": ")[-1].split() for line in output_of(BINARY, "--version").splitlines()
    )
    cpu = {
        entry["field"]: entry["data"]
        for entry in json.loads(output_of("env", "LC_ALL=C", "lscpu", "--json"))["lscpu"]
    }
    details = [f"{key[:-1]} {cpu[key]}" for key in ("CPU family:", "Model:") if key in cpu]
    if "Hypervisor vendor:" in cpu:
        details.append(f"under {cpu['Hypervisor vendor:']}")
    packages = {
        names.LITERT: "ai-edge-litert",
        names.ONNX_RUNTIME: "onnxruntime",
        names.OPENVINO: "openvino",
    }
    return Run(
        cpu=f"{cpu['Model name:']} ({', '.join(details)})",
        tier=tier[0],
        versions={names.TENSORD: version[-1]}
        | {name: importlib.metadata.version(package) for name, package in packages.items()},
        peaks={
            name: json.loads(output_of(program))
            for name, program in peak_programs(tiers, tier[0]).items()
        },
        rounds=rounds,
        results=[],
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help=".tflite and .onnx files, or folders")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--page", type=Path, default=ROOT / "docs" / "performance.md")
    parser.add_argument(
        "--dry-run", action="store_true", help="print the tables, and write no page"
    )
    options = parser.parse_args()
    paths = [
        path
        for given in options.models
        for path in (sorted(given.iterdir()) if given.is_dir() else [given])
        if path.suffix in (".tflite", ".onnx") or not given.is_dir()
    ]
    if not paths or options.rounds < 1:
        parser.error("expected MODELS to name some models, and at least one round")
    try:
        for path in paths:
            path.stat()
        if not options.dry_run:
            report.around_markers(options.page)
        run = start_run(options.rounds)
    except importlib.metadata.PackageNotFoundError as error:
        sys.exit(f"{error}; run scripts/python-env tests/bench/requirements.txt")
    except (OSError, ValueError) as error:
        sys.exit(str(error))

    for path in paths:
        try:
            run.results.append(result := race(path, run))
        except (RuntimeError, ValueError) as error:
            print(f"{path.stem}: left out, with no peer to check it by: {error}", file=sys.stderr)
            continue
        figures = [f"{name} {ms:.3f} ms" for name, ms in result.ms.items()]
        figures += [f"{name} {fault}" for name, fault in result.faults.items()]
        print(f"{result.name}: {'; '.join(figures)}", file=sys.stderr)
    if not run.results:
        sys.exit("no model could be measured")

    (BINARY.parent / "bench.json").write_text(json.dumps(dataclasses.asdict(run), indent=1))
    drawing = options.page.with_suffix(".svg")
    text = report.markdown(run, drawing.name)
    print(text)
    if not options.dry_run:
        before, after = report.around_markers(options.page)
        drawing.write_text(chart.svg(run))
        options.page.write_text(f"{before}\n{text}\n{after}")
    peers = {names.OPENVINO, names.OPENVINO_DEFAULT, names.LITERT_TWO_THREADS}
    if failed := [result.name for result in run.results if result.faults.keys() - peers]:
        sys.exit(f"tensord fails or differs on {', '.join(failed)}")


if __name__ == "__main__":
    main()
