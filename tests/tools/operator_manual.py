"""Makes docs/operators.md from the registry and the tests' `covers` marks: make operator-manual"""

import json
import subprocess
import sys
import textwrap
from collections import defaultdict
from dataclasses import dataclass, field

import pytest

from tests.support import coverage, dtypes
from tests.support.server import ROOT, tool
from tests.support.tflite import BUILTINS

PATH = ROOT / "docs" / "operators.md"
LAST_CLASSIC_BUILTIN = 161
CIRCLE = ["INSTANCE_NORM", "RMS_NORM", "GRU", "ROPE"]
CUSTOM = [
    "TFLite_Detection_PostProcess",
    "Convolution2DTransposeBias",
    "MaxPoolingWithArgmax2D",
    "MaxUnpooling2D",
]

LEFT_OUT = {
    "CALL": "LiteRT has no kernel for it.",
    "CONCAT_EMBEDDINGS": "LiteRT has no kernel for it.",
    "CUSTOM": "It stands for a custom operator; those that run are listed above.",
    "DELEGATE": "It marks a part that a delegate has taken over in memory.",
    "PLACEHOLDER_FOR_GREATER_OP_CODES": "It is not an operator.",
}

# In the order of their codes.
NNAPI = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
    EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
    LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU1 RELU6
    RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH BATCH_TO_SPACE_ND DIV MEAN PAD
    SPACE_TO_BATCH_ND SQUEEZE STRIDED_SLICE SUB TRANSPOSE ABS ARGMAX ARGMIN
    AXIS_ALIGNED_BBOX_TRANSFORM BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN
    BOX_WITH_NMS_LIMIT CAST CHANNEL_SHUFFLE DETECTION_POSTPROCESSING EQUAL EXP EXPAND_DIMS GATHER
    GENERATE_PROPOSALS GREATER GREATER_EQUAL GROUPED_CONV_2D HEATMAP_MAX_KEYPOINT
    INSTANCE_NORMALIZATION LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOG_SOFTMAX
    MAXIMUM MINIMUM NEG NOT_EQUAL PAD_V2 POW PRELU QUANTIZE QUANTIZED_16BIT_LSTM RANDOM_MULTINOMIAL
    REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_SUM ROI_ALIGN ROI_POOLING RSQRT
    SELECT SIN SLICE SPLIT SQRT TILE TOPK_V2 TRANSPOSE_CONV_2D UNIDIRECTIONAL_SEQUENCE_LSTM
    UNIDIRECTIONAL_SEQUENCE_RNN RESIZE_NEAREST_NEIGHBOR QUANTIZED_LSTM IF WHILE ELU HARD_SWISH FILL
    RANK BATCH_MATMUL PACK MIRROR_PAD REVERSE
""".split()  # noqa: SIM905

# The operator for each NNAPI operation that has none of its own name, and how it is used.
NNAPI_EQUIVALENTS = {
    "ARGMAX": "ARG_MAX",
    "ARGMIN": "ARG_MIN",
    "GROUPED_CONV_2D": "CONV_2D, with fewer channels in the weights than in the input",
    "INSTANCE_NORMALIZATION": "INSTANCE_NORM",
    "PAD_V2": "PADV2",
    "QUANTIZED_16BIT_LSTM": "LSTM, with `kernel_type` BASIC",
    "QUANTIZED_LSTM": "LSTM, in INT8 with intermediates",
    "RANDOM_MULTINOMIAL": "MULTINOMIAL",
    "REDUCE_SUM": "SUM",
    "RELU1": "RELU_N1_TO_1",
    "REVERSE": "REVERSE_V2",
    "TRANSPOSE_CONV_2D": "TRANSPOSE_CONV",
}

INTRODUCTION = """\
# Operators

<!-- Written by `make operator-manual` from the registry and the tests. Do not edit it. -->

tensord has {count} operators. A [graph file](graph-files.md) may use any of them, and
[ONNX operators](onnx.md) are translated to them. TFLite and Circle models reach those under
"Others" as custom operators of exactly that name, with the attributes as FlexBuffer options. A
model that needs anything else is refused at load, with a list of all that is missing.

- **Operands** are in order. `x?` may be left out, and `x...` is one or more.
- **Attributes** have the names and meanings of the TFLite schema's options, where it has them.
  `strict` refuses what would otherwise give an empty result, as ONNX Runtime does: a window that
  does not fit, an index or a length that is out of range, or a size that cannot be inferred.
- **Types** are those of the main input. "Any" is every [datatype](graph-files.md#tensors) but
  RESOURCE. An operator that lists FP32 and not FP16 also takes FP16, and computes it in FP32.
  HYBRID means float activations with 8-bit weights, and INT4 means 4-bit weights.
- **Oracle** is what the tests compare it with, on seeded random shapes and parameters: LiteRT's
  reference kernels, ONNX Runtime, or a NumPy statement of the specification.
"""


@dataclass
class Operator:
    name: str
    operands: str
    attributes: list[str]
    note: str
    types: list[str]
    tested_types: set[str] = field(default_factory=set)
    oracles: set[str] = field(default_factory=set)

    @property
    def untested_types(self) -> list[str]:
        """An operator with no inputs has no types, and needs a test in any."""
        missing = [kind for kind in self.types if kind not in {*self.tested_types, "RESOURCE"}]
        return missing if self.tested_types else missing or ["any"]


def pytest_collection_finish(session: pytest.Session) -> None:
    """This module is a plugin of the pytest that `registry` runs."""
    print("claims:", json.dumps([c for item in session.items for c in coverage.claims(item)]))


def registry() -> dict[str, Operator]:
    operators = {}
    for line in subprocess.check_output([tool("list_operators")], text=True).splitlines():
        name, operands, attributes, note, types = line.split("\t")
        assert name not in operators, f"{name} is registered twice"
        operators[name] = Operator(name, operands, attributes.split(), note, types.split())
    collect = ["-m", "pytest", "--collect-only", "--assert=plain", "-qq", "-p", __spec__.name]
    report = subprocess.check_output([sys.executable, *collect], cwd=ROOT, text=True)
    for name, kind, oracle in json.loads(report.split("claims:")[1].splitlines()[0]):
        assert name in operators, f"a test covers {name}, which is not registered"
        operators[name].tested_types.add(kind)
        operators[name].oracles.add(oracle)
    return operators


def _table(head: str, rows: list[list[str]]) -> str:
    lines = [head.split(), ["---"] * len(head.split()), *rows]
    escaped = ([cell.replace("|", "\\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in escaped)


def _row(operator: Operator) -> list[str]:
    types = ["Any"] if set(dtypes.NUMPY_TYPES) <= set(operator.types) else operator.types
    weights = sorted(operator.tested_types & {"HYBRID", "INT4"})
    return [
        f"`{operator.name}`",
        f"`{operator.operands}`",
        ", ".join(f"`{name}`" for name in operator.attributes),
        ", ".join([*types, *weights]),
        ", ".join(sorted(operator.oracles)),
        operator.note,
    ]


def _heading(name: str) -> str:
    if name in BUILTINS:
        return "TFLite builtins"
    if name in CUSTOM:
        return "Custom operators of TFLite"
    return "Circle's own" if name in CIRCLE else "Others"


def _left_out(operators: dict[str, Operator]) -> str:
    missing = {name: code for name, code in sorted(BUILTINS.items()) if name not in operators}
    classic = [name for name, code in missing.items() if code <= LAST_CLASSIC_BUILTIN]
    assert set(classic) == set(LEFT_OUT), f"no reason, or a stale one: {set(classic) ^ {*LEFT_OUT}}"
    rows = [[f"`{name}`", LEFT_OUT[name]] for name in classic]
    rows += [
        [
            f"The other {len(missing) - len(classic)} builtins above code {LAST_CLASSIC_BUILTIN}: "
            "`STABLEHLO_*`, `DILATE`, `REDUCE_WINDOW`",
            "The converter writes them only when asked for its experimental StableHLO output.",
        ],
        ["`Flex*`", "They are TensorFlow's own kernels, and need TensorFlow."],
        [
            "Circle's `BCQ_FULLY_CONNECTED`, `BCQ_GATHER`, `RUN_MODEL` and `ATTENTION`",
            "The tests have no oracle for them.",
        ],
        [
            "Tensors of COMPLEX128, VARIANT, FLOAT8, GGML or MX types; activations of under 8 bits",
            "The engine has no such types.",
        ],
        ["Weights in external files, or Huffman-coded", "The reader takes one plain file."],
    ]
    return _table("What Why", rows)


def _nnapi(operators: dict[str, Operator]) -> str:
    same, rows = [], []
    for code, name in enumerate(NNAPI):
        if name in operators:
            same.append(name)
            continue
        operator, comma, how = NNAPI_EQUIVALENTS.get(name, name).partition(",")
        assert operator in operators, f"no operator does NNAPI's {name}"
        rows.append([str(code), f"`{name}`", f"`{operator}`{comma}{how}"])
    text = (
        f"Each of Android NNAPI's {len(NNAPI)} operations has an operator. Where NNAPI passes a "
        "parameter as a scalar operand, the operator has an attribute. "
        f"These {len(same)} keep their names: {', '.join(same)}."
    )
    return f"{textwrap.fill(text, 100)}\n\n{_table('Code Operation Operator', rows)}"


def manual(operators: dict[str, Operator]) -> str:
    groups: dict[str, list[list[str]]] = defaultdict(list)
    for name in [*sorted(BUILTINS.keys() & operators), *CUSTOM, *CIRCLE]:
        groups[_heading(name)].append(_row(operators[name]))
    groups["Others"] = [_row(operators[n]) for n in sorted(operators) if _heading(n) == "Others"]
    head = "Operator Operands Attributes Types Oracle Notes"
    sections = {heading: _table(head, rows) for heading, rows in groups.items()}
    sections |= {"Left out": _left_out(operators), "NNAPI": _nnapi(operators)}
    introduction = INTRODUCTION.format(count=len(operators))
    return introduction + "".join(f"\n## {name}\n\n{text}" for name, text in sections.items())


if __name__ == "__main__":
    PATH.write_text(manual(registry()))
