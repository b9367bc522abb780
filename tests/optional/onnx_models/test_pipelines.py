"""What skl2onnx writes, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import skl2onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn import (
    base,
    compose,
    datasets,
    decomposition,
    ensemble,
    feature_extraction,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
)
from sklearn.pipeline import make_pipeline

import pullback
from pullback import onnx_backend

X, THREE = datasets.make_classification(120, 6, n_informative=4, n_classes=3, random_state=0)
X = X.astype(np.float32)
TWO = np.where(THREE == 0, "no", "yes")
REAL = X[:, 0] * X[:, 1] + X[:, 2]

CLASSIFIERS = [
    make_pipeline(
        impute.SimpleImputer(), preprocessing.StandardScaler(), linear_model.LogisticRegression()
    ),
    make_pipeline(
        compose.make_column_transformer(
            (preprocessing.KBinsDiscretizer(3, encode="onehot-dense"), [0, 1]),
            (decomposition.PCA(2), [2, 3, 4]),
        ),
        naive_bayes.GaussianNB(),
    ),
    make_pipeline(preprocessing.Normalizer(), linear_model.SGDClassifier(random_state=0)),
    svm.LinearSVC(),
    svm.SVC(),
    svm.SVC(probability=True, random_state=0),
    ensemble.RandomForestClassifier(7, random_state=0),
    ensemble.GradientBoostingClassifier(n_estimators=7, random_state=0),
    ensemble.AdaBoostClassifier(n_estimators=5, random_state=0),
    neighbors.KNeighborsClassifier(3),
    neural_network.MLPClassifier([8], solver="lbfgs", max_iter=20, random_state=0),
]
REGRESSORS = [
    make_pipeline(preprocessing.PolynomialFeatures(), linear_model.Ridge()),
    svm.SVR(),
    ensemble.ExtraTreesRegressor(5, random_state=0),
    ensemble.GradientBoostingRegressor(n_estimators=7, random_state=0),
]


def assert_agrees(model, x):
    feeds = {model.graph.input[0].name: x}
    theirs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for got, want in zip(onnx_backend.run_model(model, feeds), theirs, strict=True):
        if isinstance(want, list):
            got, want = (
                np.array([[row[key] for key in want[0]] for row in y]) for y in (got, want)
            )
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("labels", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=lambda estimator: type(estimator).__name__)
def test_classifier(estimator, labels):
    assert_agrees(skl2onnx.to_onnx(estimator.fit(X[:80], labels[:80]), X), X[80:])


@pytest.mark.parametrize("estimator", REGRESSORS, ids=lambda estimator: type(estimator).__name__)
def test_regressor(estimator):
    assert_agrees(skl2onnx.to_onnx(estimator.fit(X[:80], REAL[:80]), X), X[80:])


@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=lambda estimator: type(estimator).__name__)
def test_exported_classifier(estimator, tmp_path):
    model = skl2onnx.to_onnx(estimator.fit(X[:80], THREE[:80]), X)
    if any(node.op_type == "ZipMap" for node in model.graph.node):  # Only we could read its maps.
        model = skl2onnx.to_onnx(estimator, X, options={"zipmap": False})
    onnx_backend.prepare(model).graph.export_onnx(tmp_path / "model.onnx")
    before, after = (
        onnxruntime.InferenceSession(source).run(None, {"X": X[80:]})
        for source in (model.SerializeToString(), tmp_path / "model.onnx")
    )
    for got, want in zip(after, before, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


def test_text_classifier():
    texts = np.array(
        ["The cat sat down", "A dog ran, the cat ran", "Dogs sat", "the DOG ran"], object
    )
    vectorizer = feature_extraction.text.TfidfVectorizer(ngram_range=(1, 2))
    pipeline = make_pipeline(vectorizer, naive_bayes.MultinomialNB()).fit(texts, [0, 1, 0, 1])
    model = skl2onnx.to_onnx(
        pipeline,
        initial_types=[("text", StringTensorType([None, 1]))],
        options={id(vectorizer): {"locale": "C.UTF-8"}},
    )
    assert_agrees(model, texts[:, None])


@pytest.mark.parametrize(
    "last",
    [
        linear_model.LogisticRegression(),
        ensemble.RandomForestClassifier(5, random_state=0),
        linear_model.Ridge(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_pipeline_reads_its_table_as_pandas_does(last, tmp_path):
    table = pd.DataFrame({"width (cm)": X[:, 0], "rooms": (X[:, 1] > 0) + 1})
    table["town"] = np.array(["007", "Köln", "Bonn"])[(X[:, 2] > 0) + (X[:, 3] > 0) * 1]
    table["review"] = np.where(X[:, 4] > 0, "Good, and quiet", "bad and loud")
    columns = compose.make_column_transformer(
        (preprocessing.StandardScaler(), ["width (cm)"]),
        (preprocessing.OneHotEncoder(), ["rooms"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["town"]),
        (feature_extraction.text.CountVectorizer(), "review"),
    )
    labels = TWO if base.is_classifier(last) else REAL
    model = make_pipeline(columns, last).fit(table, labels)
    (tmp_path / "m.onnx").write_bytes(skl2onnx.to_onnx(model, table[:1]).SerializeToString())
    ids = [f"{i:04}" for i in range(len(X))]
    table.assign(id=ids, outcome=labels).iloc[:, ::-1].to_csv(tmp_path / "t.csv", index=False)
    graph = pullback.load(tmp_path / "m.onnx")
    predicted = pullback.predict(graph, tmp_path / "t.csv")
    assert predicted["id"].tolist() == ids
    if base.is_classifier(last):
        assert predicted["output_label"].tolist() == model.predict(table).tolist()
    else:
        np.testing.assert_allclose(predicted["variable"], model.predict(table), atol=1e-4)
    metrics = pullback.report(graph, tmp_path / "t.csv").metrics
    score = metrics["accuracy" if base.is_classifier(last) else "r2"]
    assert score == pytest.approx(model.score(table, labels), abs=1e-4)
