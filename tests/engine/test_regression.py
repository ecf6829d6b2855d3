import numpy as np
import pytest
from scipy import stats

from cellweave.engine.regression import Logistic, Student

COUNT = 6000
CASES = np.arange(COUNT, dtype=np.int32)


def test_student_recovers_its_parameters_and_gives_scipys_density():
    rng = np.random.default_rng(0)
    features = {"size": rng.normal(size=COUNT), "push": rng.normal(size=(COUNT, 2))}
    wider = rng.uniform(-1, 1, COUNT).astype(np.float32)
    noise = stats.multivariate_t(np.zeros(2), df=4, seed=0).rvs(COUNT) * [2, 0.5]
    values = (0.7 * features["push"] + noise * np.exp((-2 + features["size"] + wider) / 2)[:, None]).astype(
        "f"
    )
    student = Student(2, {"push": 0.0}, {"one": 0.0, "size": 0.0}, 1e-3)
    terms = student.terms(features, COUNT)
    for _ in range(15):
        student.fit(terms, CASES, values, np.ones(COUNT), wider)
    level, axis_sd = student.log_variance, student.axis_precision**-0.5
    np.testing.assert_allclose(
        [student.mean["push"], level["one"], level["size"], *axis_sd], [0.7, -2, 1, 2, 0.5], atol=0.15
    )
    assert student.tails == pytest.approx(4, rel=0.5)
    for k, found in enumerate(student.log_density(terms, CASES, values, wider)[:5]):
        shape = np.diag(axis_sd**2) * np.exp(level["one"] + level["size"] * features["size"][k] + wider[k])
        exact = stats.multivariate_t(student.mean["push"] * features["push"][k], shape, df=student.tails)
        assert found == pytest.approx(exact.logpdf(values[k]), abs=1e-3)


def test_weights_say_which_values_count():
    values = np.repeat([[1.0], [5.0]], COUNT // 2, axis=0).astype("f")
    student = Student(1, {"one": 0.0}, {"one": 0.0}, 0.1)
    for _ in range(10):
        student.fit(student.terms({}, COUNT), CASES, values, 0.5 * (values[:, 0] > 2))
    assert student.mean["one"] == pytest.approx(5, abs=0.01)


def test_logistic_recovers_a_rare_event():
    rng = np.random.default_rng(0)
    size = rng.normal(size=40_000)
    happened = 1.0 * (rng.random(40_000) < 1 / (1 + np.exp(4 - size)))
    model = Logistic({"one": -3.0, "size": 0.0}, 2.0, 0.3)
    design = model.design({"size": size}, 40_000)
    likelihood = model.fit(design, happened, 1 - happened, 10)
    assert [model["one"], model["size"]] == pytest.approx([-4, 1], abs=0.15)
    assert likelihood == pytest.approx(-np.logaddexp(0, (1 - 2 * happened) * model(design)).sum(), rel=0.05)
