"""Pipelines that skl2onnx exports with its defaults, against scikit-learn itself."""

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import skl2onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn import (
    calibration,
    compose,
    decomposition,
    ensemble,
    feature_selection,
    impute,
    linear_model,
    multiclass,
    naive_bayes,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline

from tests.support import Array, coverage, covers, serve, strings
from tests.support.commands import tensord
from tests.support.tables import CATEGORICAL, classes, table

NAMES = np.array(["fig", "olive", "plum", "quince"])


def pipelines(y: Array) -> list[tuple[Array | None, list[Any]]]:
    two, three, named = classes(y, 2), classes(y, 3) * 10 - 3, NAMES[classes(y, 4)]
    p, fill = preprocessing, impute.SimpleImputer
    codes = compose.make_column_transformer(
        (
            make_pipeline(fill(strategy="most_frequent"), p.OneHotEncoder(handle_unknown="ignore")),
            [CATEGORICAL],
        ),
        (make_pipeline(fill(), p.RobustScaler()), [0, 1, 4]),
    )
    return [
        (two, [fill(), ensemble.RandomForestClassifier(9, max_depth=5)]),
        (named, [fill(), ensemble.ExtraTreesClassifier(6, min_samples_leaf=3)]),
        (three, [fill(strategy="median"), tree.DecisionTreeClassifier()]),
        (NAMES[two], [fill(), ensemble.GradientBoostingClassifier(n_estimators=8)]),
        (three, [fill(), ensemble.GradientBoostingClassifier(n_estimators=5)]),
        (y, [fill(), ensemble.GradientBoostingRegressor(n_estimators=8, loss="huber")]),
        (np.c_[y, -y], [fill(), ensemble.RandomForestRegressor(4)]),
        (three, [fill(), ensemble.AdaBoostClassifier(n_estimators=4)]),
        (y, [fill(), ensemble.BaggingRegressor(n_estimators=3)]),
        (two, [fill(), p.StandardScaler(), linear_model.LogisticRegression()]),
        (named, [codes, linear_model.LogisticRegression()]),
        (np.c_[y, y * y], [fill(), p.MinMaxScaler(), p.PolynomialFeatures(), linear_model.Ridge()]),
        (
            y,
            [fill(strategy="constant", fill_value=2), p.Normalizer("l1"), linear_model.Lasso(0.01)],
        ),
        (three, [fill(), p.MaxAbsScaler(), linear_model.RidgeClassifier()]),
        (named, [fill(), p.StandardScaler(), svm.SVC(probability=True)]),
        (two, [fill(), p.StandardScaler(), svm.SVC(kernel="poly", coef0=1, probability=True)]),
        (three, [fill(), p.Normalizer(), svm.NuSVC(kernel="linear")]),
        (y, [fill(), p.StandardScaler(), svm.SVR(kernel="sigmoid", gamma=0.05)]),
        (None, [fill(), p.StandardScaler(), svm.OneClassSVM()]),
        (three, [fill(), p.Binarizer(threshold=0.3), naive_bayes.BernoulliNB()]),
        (named, [fill(), decomposition.PCA(3), naive_bayes.GaussianNB()]),
        (
            three,
            [
                fill(),
                feature_selection.SelectKBest(k=3),
                neural_network.MLPClassifier(5, max_iter=9),
            ],
        ),
        (
            two,
            [
                fill(),
                p.StandardScaler(),
                calibration.CalibratedClassifierCV(linear_model.LogisticRegression(), cv=2),
            ],
        ),
        (
            three,
            [
                fill(),
                p.StandardScaler(),
                multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
            ],
        ),
    ]


def assert_agrees(answers: list[Array], pipeline: Any, x: Array) -> None:
    expected = pipeline.predict(x)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(answers[0].reshape(expected.shape), expected, 1e-4, 1e-4)
    else:
        labels = [
            label.decode() if isinstance(label, bytes) else label for label in answers[0].flat
        ]
        assert labels == expected.tolist()
    if hasattr(pipeline, "predict_proba"):
        np.testing.assert_allclose(answers[1], pipeline.predict_proba(x), 1e-4, 1e-5)


@covers("SQUARED_DISTANCES PAIRWISE_COUPLING", "FP32", "scikit-learn")
def test_pipelines(rng: np.random.Generator, tmp_path: Path) -> None:
    (x, y), (unseen, _) = table(rng, 150), table(rng, 100)
    fitted = []
    with warnings.catch_warnings(action="ignore"):
        for i, (target, steps) in enumerate(pipelines(y)):
            if "random_state" in steps[-1].get_params():
                steps[-1].set_params(random_state=i)
            fitted.append(make_pipeline(*steps).fit(x, target))
            (tmp_path / f"m{i}.onnx").write_bytes(
                skl2onnx.to_onnx(fitted[-1], x[:1]).SerializeToString()
            )
    with serve(tmp_path) as server:
        for i, pipeline in enumerate(fitted):
            print(i, pipeline)
            assert_agrees(server.infer(f"m{i}", [unseen]), pipeline, unseen)
            assert_agrees(server.infer(f"m{i}", [unseen[:1]]), pipeline, unseen[:1])
            assert "together" in tensord("inspect", tmp_path / f"m{i}.onnx").stdout
    coverage.record(tmp_path.iterdir())


def test_strings_go_in_and_a_zipmap_labels_its_tensor(
    rng: np.random.Generator, tmp_path: Path
) -> None:
    x, y = table(rng, 150)
    words = np.c_[NAMES[classes(y + x[:, 4], 4)], np.array(["é", "", "b c"])[classes(x[:, 4], 3)]]
    encoders = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), [0]),
        (preprocessing.OrdinalEncoder(), [1]),
        (impute.SimpleImputer(), [2, 3]),
    )
    both = np.c_[words.astype(object), x[:, :2].astype(object)]
    pipeline = make_pipeline(
        encoders, ensemble.RandomForestClassifier(5, max_depth=4, random_state=0)
    )
    pipeline.fit(both, NAMES[classes(y, 3)])
    types = [
        ("a", StringTensorType([None, 1])),
        ("b", StringTensorType([None, 1])),
        ("x", FloatTensorType([None, 2])),
    ]
    path = tmp_path / "m.onnx"
    path.write_bytes(skl2onnx.convert_sklearn(pipeline, initial_types=types).SerializeToString())
    both[0, 0] = "unheard of"
    feed = [
        *(strings([word.encode() for word in both[:, i]]).reshape(-1, 1) for i in (0, 1)),
        x[:, :2],
    ]
    assert "together" in tensord("inspect", path).stdout
    with serve(path) as server:
        assert_agrees(server.infer("m", feed), pipeline, both)
        request = {
            "inputs": [
                {"name": "a", "datatype": "BYTES", "shape": [1, 1], "data": ["plum"]},
                {"name": "b", "datatype": "BYTES", "shape": [1, 1], "data": ["é"]},
                {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]},
            ],
            "outputs": [{"name": "output_probability", "parameters": {"classification": 1}}],
        }
        reply = server.post("/v2/models/m/infer", json.dumps(request).encode()).checked().json()
    (best,) = pipeline.predict(np.array([["plum", "é", 1, 2]], object))
    assert reply["outputs"][0]["data"][0].endswith(f":{best}")
