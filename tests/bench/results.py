"""What `make bench` finds."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field

TENSORD, TWO_THREADS = "tensord", "tensord, 2 threads"
EXACT = "tensord, exact"
# By the tier that tensord is capped at.
CAPPED = {"avx512vnni": "tensord, no AMX", "avx2": "tensord, AVX2"}
LITERT, ONNX_RUNTIME, OPENVINO = "LiteRT", "ONNX Runtime", "OpenVINO"
OPENVINO_DEFAULT = "OpenVINO, default"
# By the value of --precision.
REDUCED = {"bf16": "tensord, bf16", "int8": "tensord, int8"}
LITERT_TWO_THREADS = "LiteRT, 2 threads"

EIGHT_BIT, FLOAT, MIXED = "TFLite, 8-bit", "TFLite, float", "TFLite, dynamic-range and 16x8"
ONNX = "ONNX"
GROUPS = (EIGHT_BIT, FLOAT, MIXED, ONNX)

FAILS, DIFFERS = "fails", "differs"

# Below this, calls and timers decide a ratio more than kernels do.
SHORTEST_AVERAGED_MS = 0.05


@dataclass
class Result:
    name: str
    group: str
    arithmetic: str  # "int8" or "fp32", or "" where no one peak applies.
    macs: int = 0
    ms: dict[str, float] = field(default_factory=dict)  # Medians, of those that agreed.
    faults: dict[str, str] = field(default_factory=dict)  # FAILS or DIFFERS, for the others.

    @property
    def native_peer(self) -> str:
        return ONNX_RUNTIME if self.group == ONNX else LITERT

    @property
    def faster_peer(self) -> str:
        peers = [peer for peer in (self.native_peer, OPENVINO) if peer in self.ms]
        return min(peers, key=self.ms.__getitem__)

    @property
    def is_averaged(self) -> bool:
        return self.ms[self.faster_peer] >= SHORTEST_AVERAGED_MS

    def ratio(self, over: str, under: str = TENSORD) -> float | None:
        """The time of one entrant over that of another."""
        return self.ms[over] / self.ms[under] if {over, under} <= self.ms.keys() else None


@dataclass
class Run:
    cpu: str
    tier: str
    versions: dict[str, str]
    peaks: dict[str, dict[str, float]]  # By tier, then by arithmetic: 10^9 operations a second.
    rounds: int
    results: list[Result]

    def groups(self) -> dict[str, list[Result]]:
        members = {name: [r for r in self.results if r.group == name] for name in GROUPS}
        return {name: results for name, results in members.items() if results}


def geometric_mean(ratios: Iterable[float | None]) -> float | None:
    known = [ratio for ratio in ratios if ratio is not None]
    return statistics.geometric_mean(known) if known else None
