"""XGBoost's and LightGBM's own files, against the libraries that wrote them."""

import json
import pickle
import re
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pytest

from tests.support import Array, Server, coverage, covers, serve
from tests.support.commands import tensord
from tests.support.serving import put
from tests.support.tables import CATEGORICAL, classes, table, train_lightgbm, train_xgboost

ODD_CODES = [-1, -0.5, 0.5, 1.9, 4, 31, 32, 33.5, 64, 1000, 2**24, 3e9, np.nan]
ODD_VALUES = [
    np.nan,
    0,
    -0.0,
    1e-45,
    -1e-45,
    1e-36,
    -1e-36,
    1e-35,
    -1e-35,
    2e-35,
    -2e-35,
    3e38,
    -3e38,
]


def probes(rng: np.random.Generator, splits: list[tuple[int, float]], dtype: Any) -> Array:
    """Rows in which half of the values are on a threshold, next to one, or odd."""
    x = table(rng, 400)[0].astype(dtype)
    for feature in range(x.shape[1]):
        with np.errstate(over="ignore"):
            on = np.array([value for at, value in splits if at == feature], dtype)
        near = [on, np.nextafter(on, dtype(np.inf)), np.nextafter(on, dtype(-np.inf))]
        odd = np.array(ODD_CODES if feature == CATEGORICAL else ODD_VALUES, dtype)
        choices = np.concatenate([*near, odd, odd])
        is_chosen = rng.random(len(x)) < 0.5
        x[is_chosen, feature] = rng.choice(choices[~np.isinf(choices)], is_chosen.sum())
    return x


def xgboost_probes(rng: np.random.Generator, booster: Any) -> Array:
    holder = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    trees = holder.get("gbtree", holder)["model"]["trees"]
    splits = [
        pair for t in trees for pair in zip(t["split_indices"], t["split_conditions"], strict=True)
    ]
    return probes(rng, splits, np.float32)


def lightgbm_probes(rng: np.random.Generator, booster: Any, dtype: Any) -> Array:
    text = booster.model_to_string()
    features, thresholds = (
        " ".join(re.findall(rf"^{key}=(.*)", text, re.M)).split()
        for key in ("split_feature", "threshold")
    )
    return probes(
        rng, [(int(f), float(t)) for f, t in zip(features, thresholds, strict=True)], dtype
    )


def assert_predicts(server: Server, name: str, x: Array, expected: Array, **options: Any) -> None:
    """A block of rows and a few rows take different kernels, and must give the same bits."""
    (answer,) = server.infer(name, {"input__0": x}, **options)
    assert answer.dtype == np.float32
    np.testing.assert_allclose(answer, expected.reshape(len(x), -1), 1e-5, 2e-6, err_msg=name)
    for rows in (slice(0, 1), slice(1, 4)):
        np.testing.assert_array_equal(
            server.infer(name, {"input__0": x[rows]}, **options)[0], answer[rows]
        )


def xgboost_cases(y: Array) -> list[tuple[Array, dict[str, Any]]]:
    by_target = [
        (y, "reg:squarederror reg:pseudohubererror reg:absoluteerror"),
        (
            np.exp(y / 3),
            "reg:squaredlogerror count:poisson reg:gamma reg:tweedie survival:cox survival:aft",
        ),
        (classes(y, 3) // 2, "reg:logistic binary:logistic binary:logitraw binary:hinge"),
        (classes(y, 2), "rank:pairwise rank:ndcg rank:map"),
    ]
    cases: list[tuple[Array, dict[str, Any]]] = [
        (target, {"objective": name}) for target, names in by_target for name in names.split()
    ]
    several, uneven = np.c_[y, -y, y * y], classes(y, 5) % 3
    return [
        *cases,
        (uneven, {"objective": "multi:softprob", "num_class": 3}),
        (uneven, {"objective": "multi:softmax", "num_class": 3}),
        (
            uneven,
            {"objective": "multi:softprob", "num_class": 3, "multi_strategy": "multi_output_tree"},
        ),
        (
            uneven,
            {
                "objective": "multi:softprob",
                "num_class": 3,
                "num_parallel_tree": 3,
                "subsample": 0.7,
            },
        ),
        (y, {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}),
        (several, {}),
        (several, {"multi_strategy": "multi_output_tree"}),
        (several > 1, {"objective": "binary:logistic"}),
        (y > 0, {"objective": "binary:logistic", "base_score": 0.2}),
        (y, {"booster": "dart", "rate_drop": 0.5}),
        (y, {"max_cat_to_onehot": 100}),
        (y, {"tree_method": "exact", "gamma": 8, "max_depth": 8}),
        (y, {"tree_method": "exact", "max_depth": 7, "rounds": 60, "eta": 0.05}),
        (y, {"grow_policy": "lossguide", "max_depth": 0, "lambda": 0}),
        (y, {"gamma": 1e9}),
    ]


@covers("TREE_ENSEMBLE", "FP32", "XGBoost")
def test_xgboost_objectives_and_kinds_of_tree(rng: np.random.Generator, tmp_path: Path) -> None:
    x, y = table(rng)
    boosters = [train_xgboost(x, target, **settings) for target, settings in xgboost_cases(y)]
    for i, booster in enumerate(boosters):
        put(
            tmp_path,
            {f"{kind}{i}.{kind}": bytes(booster.save_raw(kind)) for kind in ("json", "ubj")},
        )
    with serve(tmp_path) as server:
        for i, booster in enumerate(boosters):
            rows = xgboost_probes(rng, booster)
            for kind in ("json", "ubj"):
                assert_predicts(server, f"{kind}{i}", rows, booster.inplace_predict(rows))
    coverage.record([tmp_path / "json0.json"])


def lightgbm_cases(y: Array) -> list[tuple[Array, dict[str, Any]]]:
    by_target = [
        (y, "regression regression_l1 huber fair quantile mape"),
        (np.exp(y / 3), "poisson gamma tweedie"),
        (classes(y, 2), "binary cross_entropy cross_entropy_lambda lambdarank rank_xendcg"),
    ]
    cases: list[tuple[Array, dict[str, Any]]] = [
        (target, {"objective": name}) for target, names in by_target for name in names.split()
    ]
    forest = {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.6}
    return [
        *cases,
        (classes(y, 4), {"objective": "multiclass", "num_class": 4}),
        (classes(y, 4), {"objective": "multiclass", "num_class": 4, "codes": False} | forest),
        (classes(y, 3), {"objective": "multiclassova", "num_class": 3, "sigmoid": 0.7}),
        (classes(y, 2), {"objective": "binary", "sigmoid": 2.5} | forest),
        (y, {"reg_sqrt": True}),
        (y, {"objective": lambda scores, _: (scores - y, np.ones_like(y))}),
        (y, {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0}),
        (y, {"zero_as_missing": True}),
        (y, {"zero_as_missing": True, "codes": False}),
        (y, {"use_missing": False, "codes": False}),
        (y, {"max_cat_to_onehot": 100}),
        (y, {"num_leaves": 290, "min_data_in_leaf": 1, "min_data_in_bin": 1, "codes": False}),
        (y, {"min_gain_to_split": 1e9}),
    ]


@covers("TREE_ENSEMBLE", "FP32 FP64", "LightGBM")
def test_lightgbm_objectives_and_kinds_of_tree(rng: np.random.Generator, tmp_path: Path) -> None:
    x, y = table(rng)
    boosters = [train_lightgbm(x, target, **settings) for target, settings in lightgbm_cases(y)]
    put(tmp_path, {f"m{i}.txt": booster.model_to_string() for i, booster in enumerate(boosters)})
    with serve(tmp_path) as server:
        for i, booster in enumerate(boosters):
            for dtype, options in ((np.float32, {}), (np.float64, {"signature": "fp64"})):
                rows = lightgbm_probes(rng, booster, dtype)
                assert_predicts(
                    server, f"m{i}", rows, booster.predict(rows, num_threads=1), **options
                )
    coverage.record([tmp_path / "m0.txt"])


def test_files_as_editors_and_older_releases_save_them(
    rng: np.random.Generator, tmp_path: Path
) -> None:
    x, y = table(rng)
    light, extreme = train_lightgbm(x, y), train_xgboost(x, y > 0, objective="binary:logistic")
    text, document = light.model_to_string(), json.loads(extreme.save_raw("json"))
    old = json.loads(json.dumps(document))
    parameters = old["learner"]["learner_model_param"]
    parameters["base_score"] = parameters["base_score"].strip("[]")
    del parameters["num_target"]
    for tree in old["learner"]["gradient_booster"]["model"]["trees"]:
        tree["default_left"] = [bool(flag) for flag in tree["default_left"]]
        tree["tree_param"]["size_leaf_vector"] = "0"
        for node in tree["categories_nodes"]:
            tree["split_conditions"][node] = float("nan")
    files = {
        "light_crlf.txt": text.replace("\n", "\r\n"),
        "light_bom.TXT": "\ufeff\n" + text.replace("\n", " \n\n"),
        "light_named/model.lgb": text,
        "extreme_pretty.json": "\ufeff"
        + json.dumps(document, indent=2).replace("\n", "\r\n")
        + "\n",
        "extreme_reordered.json": json.dumps(dict(reversed(document.items()))),
        "extreme_old.json": json.dumps(old),
        "extreme_named/1/anything.bst": bytes(extreme.save_raw("ubj")),
    }
    with serve(put(tmp_path, files | {"notes.txt": "tree\nshrub\n"})) as server:
        assert len(server.settled_index(len(files))) == len(files)
        for name in files:
            expected = light.predict(x) if name.startswith("light") else extreme.inplace_predict(x)
            assert_predicts(server, re.split("[./]", name)[0], x, expected)


def fil_config(columns: int, **parameters: str) -> str:
    listed = ", ".join(
        f'{{ key: "{k}" value: {{ string_value: "{v}" }} }}' for k, v in parameters.items()
    )
    return f"""backend: "fil"
        max_batch_size: 32768
        input [{{ name: "input__0" data_type: TYPE_FP32 dims: [ 6 ] }}]
        output [{{ name: "output__0" data_type: TYPE_FP32 dims: [ {columns} ] }}]
        instance_group [{{ kind: KIND_AUTO }}]
        parameters [{listed}]
        dynamic_batching {{}}"""


def test_a_fil_repository_loads_as_it_is(rng: np.random.Generator, tmp_path: Path) -> None:
    x, y = table(rng)
    two = train_xgboost(x, y > 0, objective="binary:logistic")
    three = train_lightgbm(x, classes(y, 3), objective="multiclass", num_class=3)
    p, q = two.inplace_predict(x), three.predict(x)
    models = {
        "score": (p, {"model_type": "xgboost_json", "is_classifier": "false"}),
        "half": (p > 0.5, {"model_type": "xgboost_ubj", "output_class": "true"}),
        "strict": (p > 0.7, {"model_type": "xgboost", "output_class": "True", "threshold": "0.7"}),
        "one": (
            p,
            {"model_type": "xgboost_json", "is_classifier": "true", "predict_proba": "true"},
        ),
        "both": (
            np.c_[1 - p, p],
            {"model_type": "xgboost_json", "output_class": "true", "predict_proba": "true"},
        ),
        "best": (
            q.argmax(1),
            {"model_type": "lightgbm", "is_classifier": "true", "predict_proba": "false"},
        ),
        "all": (q, {"model_type": "lightgbm", "is_classifier": "true", "predict_proba": "true"}),
    }
    files = {"xgboost.json": bytes(two.save_raw("json")), "model.txt": three.model_to_string()}
    files |= dict.fromkeys(["xgboost.ubj", "xgboost.model"], bytes(two.save_raw("ubj")))
    for name, (expected, parameters) in models.items():
        put(tmp_path / name, {"config.pbtxt": fil_config(expected.size // len(x), **parameters)})
        put(tmp_path / name / "1", files)
    with serve(tmp_path) as server:
        for name, (expected, _) in models.items():
            assert_predicts(server, name, x, expected.astype(float))


def test_what_cannot_be_served_is_refused_by_name(rng: np.random.Generator, tmp_path: Path) -> None:
    x, y = table(rng)
    extreme = train_xgboost(x, y)
    document, text = extreme.save_raw("json").decode(), train_lightgbm(x, y).model_to_string()
    joblib.dump(extreme, tmp_path / "packed", compress=3)
    cases: list[tuple[str, str | bytes]] = [
        (
            "booster 'gblinear'",
            bytes(train_xgboost(x, y, booster="gblinear", tree_method="auto").save_raw("ubj")),
        ),
        ("objective 'reg:novel'", document.replace("reg:squarederror", "reg:novel")),
        ("no trees", extreme.save_config()),
        ("cut short", document[:-40]),
        ("cut short", bytes(extreme.save_raw("ubj"))[:-40]),
        (
            "tree 0: node 0 is reached twice",
            document.replace('"left_children":[1,', '"left_children":[0,'),
        ),
        ("'split_indices' has", document.replace('"num_feature":"6"', '"num_feature":"1"')),
        ("linear_tree", train_lightgbm(x, y, linear_tree=True).model_to_string()),
        ("objective 'novel'", text.replace("objective=regression", "objective=novel")),
        ("cut short", text[: text.index("Tree=3")]),
        ("cycle", re.sub(r"left_child=\S+", "left_child=0", text)),
        ("split_feature has", text.replace("max_feature_idx=5", "max_feature_idx=0")),
        ('save_model("model.json")', pickle.dumps(extreme)),
        ("skl2onnx", (tmp_path / "packed").read_bytes()),
    ]
    for message, content in cases:
        assert (
            message
            in tensord("inspect", put(tmp_path, {"model": content}) / "model", code=1).stderr
        )

    repository = {
        "pickled/1/model.pkl": pickle.dumps(extreme),
        "treelite/config.pbtxt": fil_config(1, model_type="treelite_checkpoint"),
        "treelite/1/checkpoint.tl": b"\4\0\0\0",
        "unsure/config.pbtxt": fil_config(1, output_class="perhaps"),
        "unsure/1/model.txt": text,
        "sound/1/model.txt": text,
    }
    with serve(
        put(tmp_path / "repository", repository), wait_for="/v2/models/sound/ready"
    ) as server:
        reasons = json.dumps(server.settled_index(4))
    for message in ("pickle or joblib", "'treelite_checkpoint' is not supported", "true or false"):
        assert message in reasons


@pytest.mark.parametrize("tier", ["c", ""])
def test_many_rows_run_together_in_large_blocks(
    rng: np.random.Generator, tmp_path: Path, tier: str
) -> None:
    x, y = table(rng, 1000)
    booster = train_lightgbm(x, y, rounds=30, codes=False)
    path = put(tmp_path, {"m.txt": booster.model_to_string()}) / "m.txt"
    assert "together" in tensord("inspect", path).stdout
    with serve(path, env={"TENSORD_CPU": tier}) as server:
        assert_predicts(server, "m", x, booster.predict(x))
        (statistics,) = server.get("/v2/models/m/stats").json()["model_stats"]
    assert statistics["execution_count"] == 3
    profile = tensord("bench", path, "--rows", 1000, "--runs", 1, "--warm-up", 0, "--profile")
    assert "tree scan" in profile.stdout
