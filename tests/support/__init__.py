"""Builds models, serves them with the real binary and compares the answers with an oracle.

    from tests.support import Case, Model, check, covers, random_quant, random_tensor, refusal

    @covers("ADD", types="FP32 INT8")
    def test_add(rng):  # `rng` is a seeded fixture.
        cases = []
        for dtype in ("FP32", "INT8"):
            m = Model()
            x = m.input(random_tensor(rng, [2, 3], dtype), random_quant(rng, dtype))
            y = m.constant(random_tensor(rng, [3], dtype), random_quant(rng, dtype))
            m.output(m.op("ADD", x, y, quant=random_quant(rng, dtype),
                          fused_activation_function="RELU"))
            cases.append(Case(m))  # Or Case(m, inputs=[...], expected=[numpy_answer]).
        check(cases)  # Starts a server per mode, so pass many cases at once.

    def test_add_needs_shapes_that_broadcast():
        m = Model()
        m.output(m.op("ADD", m.input(np.zeros(2, "f4")), np.zeros(3, "f4")))
        assert "broadcast" in refusal(m)

Types are NumPy types or the protocol's names ("FP32", "BYTES"). Strings are arrays of `bytes`
objects. $TENSORD names the binary.
"""

from tests.support.coverage import covers
from tests.support.dtypes import Array, numpy_type, strings, type_name
from tests.support.litert import LiteRTError, run_litert
from tests.support.model import Model, Quant, Sparsity, Subgraph, Tensor
from tests.support.oracle import Case, check
from tests.support.randomness import quantise, random_quant, random_shape, random_tensor
from tests.support.server import (
    BINARY,
    ROOT,
    RequestError,
    Serve,
    Server,
    refusal,
    request_error,
    reserved_port,
    serve,
)

__all__ = [
    "BINARY",
    "ROOT",
    "Array",
    "Case",
    "LiteRTError",
    "Model",
    "Quant",
    "RequestError",
    "Serve",
    "Server",
    "Sparsity",
    "Subgraph",
    "Tensor",
    "check",
    "covers",
    "numpy_type",
    "quantise",
    "random_quant",
    "random_shape",
    "random_tensor",
    "refusal",
    "request_error",
    "reserved_port",
    "run_litert",
    "serve",
    "strings",
    "type_name",
]
