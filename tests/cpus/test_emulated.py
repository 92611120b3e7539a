"""Each CPU gets the right tier, and integer models give on it the bits that they give here."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tests.support import BINARY, ROOT, Array, Serve, Server, numpy_type, random_tensor
from tests.support.precision import check_layers, save_layers

BUILD = BINARY.parent

# Between them: convolutions of every kind, residual adds, pooling, softmax and LSTM, in int8,
# uint8 and 16x8.
REAL_MODELS = [
    "mobilenet_v1_025_224_uint8",
    "tiny_resnet8_int8",
    "tiny_vww_96_int8",
    "kws_dscnn_int16",
    "mnist_lstm_int8",
]


@dataclass(frozen=True)
class Cpu:
    architecture: str
    model: str
    tier: str

    def __str__(self) -> str:
        return f"{self.architecture}-{self.model.split(',')[0]}"

    def command(self, program: str) -> list[str | Path]:
        emulator = [f"qemu-{self.architecture}", "-cpu", self.model]
        if self.architecture == "x86_64":
            return [*emulator, BUILD / program]
        return [*emulator, "-L", BUILD / "aarch64-root", BUILD / "aarch64" / program]

    def start(self, serve: Serve, *arguments: str | Path) -> Server:
        # qemu-x86_64 7.2 calls signal handlers on a misaligned stack, so SIGTERM would crash it.
        kill = self.architecture == "x86_64"
        return serve(*arguments, program=self.command("tensord"), kill=kill)


# qemu traps on any instruction that the CPU lacks.
CPUS = [
    Cpu("x86_64", "qemu64", "c"),
    Cpu("x86_64", "SandyBridge,check=off", "c"),  # AVX, but not AVX2.
    Cpu("x86_64", "Haswell,check=off", "avx2"),
    Cpu("aarch64", "cortex-a53", "neon"),
    Cpu("aarch64", "neoverse-n1", "neondot"),
    Cpu("aarch64", "max", "neondot"),  # With bf16 and i8mm.
]
on_every_cpu = pytest.mark.parametrize("cpu", CPUS, ids=str)
in_both_modes = pytest.mark.parametrize("mode", [[], ["--exact"]], ids=["default", "exact"])


def assert_same_bits(here: Server, there: Server, model: str, inputs: list[Array]) -> None:
    for expected, actual in zip(here.infer(model, inputs), there.infer(model, inputs), strict=True):
        assert len(np.unique(expected)) > 1, f"{model}'s answer would hide a fault"
        np.testing.assert_array_equal(actual, expected, err_msg=model)


@on_every_cpu
def test_picks_the_best_tier_that_the_cpu_has(cpu: Cpu) -> None:
    version = subprocess.check_output([*cpu.command("tensord"), "--version"], text=True)
    assert f"in use: {cpu.tier}\n" in version


def test_aarch64_kernels_equal_their_portable_twins() -> None:
    """The checker runs every tier up to the CPU's best."""
    output = subprocess.run(CPUS[-1].command("tests/kernels/check_kernels"), capture_output=True)
    assert output.returncode == 0 and b"neondot" in output.stdout, output.stdout.decode()


@on_every_cpu
@in_both_modes
def test_the_demo_gives_the_same_bits(
    cpu: Cpu, mode: list[str], serve: Serve, rng: np.random.Generator
) -> None:
    demo = ROOT / "server/demo/digits.tflite"
    here, there = serve(demo, *mode), cpu.start(serve, demo, *mode)
    assert_same_bits(here, there, "digits", [rng.uniform(0, 16, (32, 8, 8)).astype("f4")])


@on_every_cpu
@in_both_modes
def test_real_integer_models_give_the_same_bits(
    cpu: Cpu, mode: list[str], serve: Serve, real_models: Path, rng: np.random.Generator
) -> None:
    paths = [real_models / f"{name}.tflite" for name in REAL_MODELS]
    here, there = serve(*paths, *mode), cpu.start(serve, *paths, *mode)
    for name in REAL_MODELS:
        inputs = [
            random_tensor(rng, np.abs(port["shape"]), numpy_type(port["datatype"]))
            for port in here.metadata(name)["inputs"]
        ]
        assert_same_bits(here, there, name, inputs)


@on_every_cpu
@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_each_cpu_takes_the_precisions_that_it_gains_from(
    cpu: Cpu, precision: str, serve: Serve, tmp_path: Path, rng: np.random.Generator
) -> None:
    has_bf16 = cpu.model == "max"
    gains = has_bf16 if precision == "bf16" else cpu.tier in ("avx2", "neondot")
    layers = save_layers(tmp_path, rng)
    server = cpu.start(serve, *(layer.path for layer in layers), "--precision", precision)
    assert ("gains nothing" not in server.log) == gains
    check_layers(server, layers, precision if gains else "fp32", has_bf16 and gains)
