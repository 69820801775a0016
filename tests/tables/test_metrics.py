import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as theirs

from mastaba.validation import metrics

SCORERS = {
    "accuracy": theirs.accuracy_score,
    "balanced-accuracy": theirs.balanced_accuracy_score,
    "f1": theirs.f1_score,
}


def cases(seed, classes, rows=60):
    """Every class occurs, and many scores tie."""
    random = np.random.default_rng(seed)
    truth = np.r_[np.arange(classes), random.choice(classes, rows, p=random.dirichlet([2] * classes))]
    shares = random.integers(1, 6, (len(truth), classes)) + 2 * np.eye(classes)[truth]
    return truth, shares / shares.sum(1, keepdims=True)


@given(seed=st.integers(0, 10**6), shape=st.sampled_from([(2, 0), (2, 1), (3, None), (6, None)]))
def test_scores_match_scikit_learn(seed, shape):
    classes, positive = shape
    truth, shares = cases(seed, classes)
    predicted, counted = shares.argmax(1), list(range(classes)) if positive is None else [positive]
    matrix = metrics.confusion(truth, predicted, classes)
    np.testing.assert_array_equal(matrix, theirs.confusion_matrix(truth, predicted))
    assert metrics.rates(matrix, positive) == pytest.approx(
        {
            "accuracy": theirs.accuracy_score(truth, predicted),
            "balanced_accuracy": theirs.balanced_accuracy_score(truth, predicted),
            "sensitivity": theirs.recall_score(truth, predicted, labels=counted, average="macro"),
            "specificity": np.mean([theirs.recall_score(truth != c, predicted != c) for c in counted]),
            "f1": theirs.f1_score(truth, predicted, labels=counted, average="macro"),
        }
    )
    areas = [theirs.roc_auc_score(truth == code, shares[:, code]) for code in counted]
    assert metrics.auc(truth, shares, positive) == pytest.approx(np.mean(areas))


def test_a_score_without_rows_is_undefined():
    truth = np.zeros(4, int)
    rates = metrics.rates(metrics.confusion(truth, truth, 2), 1)
    assert np.isnan([rates["sensitivity"], rates["f1"], metrics.auc(truth, np.ones((4, 2)), 1)]).all()
    assert rates["accuracy"] == rates["specificity"] == 1


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("metric", SCORERS)
def test_no_threshold_beats_the_chosen_one(metric, positive):
    truth, shares = cases(positive, 2, 300)
    chosen = (shares * metrics.decision_weights(truth, shares, metric, positive)).argmax(1) == positive
    levels = np.unique(shares[:, positive])[:-1]
    best = max(SCORERS[metric](truth == positive, shares[:, positive] > level) for level in levels)
    assert SCORERS[metric](truth == positive, chosen) == pytest.approx(best)


def test_weights_lift_rare_classes_among_many():
    random = np.random.default_rng(0)
    shares = random.dirichlet([6, 1, 0.5], 3000)
    truth = (random.random((3000, 1)) > shares.cumsum(1)).sum(1)
    weighted = shares * metrics.decision_weights(truth, shares, "balanced-accuracy", None)
    before, after = (theirs.balanced_accuracy_score(truth, each.argmax(1)) for each in (shares, weighted))
    assert after > before + 0.1
