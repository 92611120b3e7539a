"""Random operands for recurrent operators with float activations."""

import numpy as np

from tests.support.model import Model, Quant, Tensor
from tests.support.oracle import Case
from tests.support.randomness import random_tensor

ACTIVATIONS = ["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH"]


class Layers:
    """Makes a model's weights in FP32 or, for dynamic range, in 8 bits."""

    def __init__(self, rng: np.random.Generator, model: Model, weights: str) -> None:
        self.rng, self.model, self.type = rng, model, weights
        self.attributes = {"asymmetric_quantize_inputs": weights == "INT8" and rng.random() < 0.5}

    def vector(self, size: int) -> Tensor:
        return self.model.constant(random_tensor(self.rng, [size]))

    def weights(self, *shape: int) -> Tensor:
        reach = self.rng.uniform(0.7, 1.4) / np.sqrt(shape[-1])
        if self.type == "FP32":
            return self.model.constant(random_tensor(self.rng, shape, "FP32", -reach, reach))
        stored = random_tensor(self.rng, shape, "INT8", -127)
        # Older converters labelled these signed bytes UINT8.
        return self.model.constant(stored.view(self.type.lower()), Quant(reach / 127))

    def case(self, label: object = "") -> Case:
        """A last-place error in the state can move its 8-bit form by a step of 1/127."""
        atol = 2e-5 if self.type == "FP32" else 1e-2
        return Case(self.model, label=f"{self.type} {label}", rtol=1e-4, atol=atol)


def sequence_input(
    rng: np.random.Generator, model: Model, rows: int, features: int, time_major: bool
) -> Tensor:
    steps = int(rng.integers(1, 7))
    shape = [steps, rows, features] if time_major else [rows, steps, features]
    return model.input(random_tensor(rng, shape))
