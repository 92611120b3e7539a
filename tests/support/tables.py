"""Tables with missing values, and boosters trained on them."""

from typing import Any

import numpy as np

from tests.support.dtypes import Array

FEATURES, CATEGORICAL = 6, 5


def table(rng: np.random.Generator, rows: int = 300, missing: float = 0.1) -> tuple[Array, Array]:
    """Features and a real target. Column 3 is often zero, 4 is never missing and 5 has codes."""
    x = rng.normal(size=(rows, FEATURES))
    x[:, 3] *= rng.random(rows) < 0.6
    x[:, CATEGORICAL] = rng.choice([0, 1, 2, 3, 5, 8, 33, 70], rows)
    y = x[:, 0] - x[:, 1] * x[:, 2] + np.sign(x[:, 3]) + x[:, 4] + np.sin(2 * x[:, CATEGORICAL])
    is_missing = (rng.random(x.shape) < missing) & (np.arange(FEATURES) != 4)
    x[is_missing] = np.nan
    return x.astype(np.float32), y + is_missing[:, 0]


def classes(y: Array, count: int) -> Array:
    return np.digitize(y, np.quantile(y, np.linspace(0, 1, count + 1)[1:-1]))


def train_xgboost(x: Array, y: Array, rounds: int = 5, **settings: Any) -> Any:
    import xgboost

    name = settings.get("objective", "")
    labels = {"label_lower_bound": y, "label_upper_bound": y + 1} if "aft" in name else {"label": y}
    groups = {"group": [10] * (len(x) // 10)} if name.startswith("rank") else {}
    # Only trees with one value in a leaf split on categories.
    kinds = "q" * FEATURES if {"multi_strategy", "tree_method"} & {*settings} else "qqqqqc"
    data = xgboost.DMatrix(
        x, feature_types=list(kinds), enable_categorical=True, nthread=1, **labels, **groups
    )
    return xgboost.train({"nthread": 1, "max_depth": 4, "verbosity": 0} | settings, data, rounds)


def train_lightgbm(x: Array, y: Array, rounds: int = 5, codes: bool = True, **settings: Any) -> Any:
    import lightgbm

    groups = [10] * (len(x) // 10) if "rank" in str(settings.get("objective")) else None
    data = lightgbm.Dataset(x, y, group=groups, categorical_feature=[CATEGORICAL] if codes else [])
    usual = {"num_threads": 1, "verbose": -1, "num_leaves": 12, "min_data_in_leaf": 3}
    return lightgbm.train(
        usual | {"min_data_per_group": 3, "cat_smooth": 1} | settings, data, rounds
    )
