import pytest
import torch
from cases import assert_same
from data import padded, randn, walks
from pytest import approx

import torchshape as ts
import torchshape.functional as F
from torchshape._points.predictors import PENALTIES


def planted(count, width, classes, seed=0, signal=0.5):
    """Unequal classes in groups of three, whose points share a centre; and a number that the points also hold."""
    groups = torch.arange(count) // 3
    labels = (groups * 7 % (classes + 1)).clamp(max=classes - 1)
    x = signal * randn(classes, width, seed=99)[labels] + randn(count, width, seed=seed)[groups]
    x = x + randn(count, width, seed=seed + 1000)
    return x * torch.arange(1, width + 1) + 3, labels, x[:, 0] + randn(count, seed=seed + 2000), groups


@pytest.mark.parametrize("method", ["linear", "knn"])
@pytest.mark.parametrize(("count", "width", "classes"), [(150, 12, 4), (60, 90, 2)])
def test_it_equals_scikit_learn_on_the_same_folds(device, method, count, width, classes):
    pytest.importorskip("sklearn")
    from scipy.stats import spearmanr
    from sklearn import linear_model, metrics, model_selection, neighbors, pipeline, preprocessing

    def predicted(model, targets, folds):
        model = pipeline.make_pipeline(preprocessing.StandardScaler(), model) if method == "linear" else model
        split = model_selection.PredefinedSplit(folds)
        return model_selection.cross_val_predict(model, x.double().numpy(), targets.numpy(), cv=split)

    x, labels, numbers, groups = planted(count, width, classes)
    of_classes, of_numbers = (F.label_score(x.to(device), y, method=method, groups=groups) for y in (labels, numbers))
    classifier, regressor = {
        "linear": (linear_model.RidgeClassifierCV(PENALTIES, class_weight="balanced"), linear_model.RidgeCV(PENALTIES)),
        "knn": (neighbors.KNeighborsClassifier(weights="distance"), neighbors.KNeighborsRegressor(weights="distance")),
    }[method]
    expected = metrics.balanced_accuracy_score(labels, predicted(classifier, labels, of_classes.folds.cpu().numpy()))
    assert of_classes.score.item() == approx(expected) and of_classes.chance == 1 / classes
    folds = of_numbers.folds.cpu().numpy()
    found = predicted(regressor, numbers.double(), folds)
    rho = sum(spearmanr(found[folds == i], numbers[folds == i]).statistic * (folds == i).mean() for i in range(5))
    assert of_numbers.score.item() == approx(rho, abs=1e-6) and of_numbers.chance == 0
    assert all(len(result.folds[groups == 5].unique()) == 1 for result in (of_classes, of_numbers))


@pytest.mark.parametrize("method", ["linear", "knn"])
def test_noise_and_labels_that_leak_only_through_groups_score_chance(method):
    scores = []
    for seed in range(8):
        groups = torch.arange(120) // 4
        x = 3 * randn(30, 40, seed=seed)[groups] + randn(120, 40, seed=seed + 50)
        numbers = randn(30, seed=seed + 100)[groups]
        calls = (groups % 3, None), (groups % 3, groups), (numbers, groups), (randn(120, seed=seed + 150), None)
        scores.append([F.label_score(x, y, method=method, groups=kept).score for y, kept in calls])
    leaking, classes, numbers, noise = torch.tensor(scores).mean(0).tolist()
    assert leaking > 0.9 and classes == approx(1 / 3, abs=0.08) and abs(numbers) < 0.15 and abs(noise) < 0.07


def test_it_depends_on_neither_order_nor_scale_and_has_no_gradient():
    x, labels, _, groups = planted(90, 6, 3)
    order = randn(90).argsort()
    first = F.label_score(x.requires_grad_(), labels, groups=groups)
    second = F.label_score(1e-9 * x[order], labels[order], groups=groups[order])
    assert_same(first[:5], second[:5])
    assert first.low < first.score < first.high and not first.score.requires_grad
    assert not F.label_score(x, labels, groups=groups, seed=1).folds.equal(first.folds)


def test_a_class_that_cannot_be_learnt_is_left_out_and_too_little_has_no_value():
    x, labels, numbers, groups = planted(90, 6, 3)
    with pytest.warns(ts.GeometryWarning, match="1 of 4 classes occur in one group only"):
        result = F.label_score(x, labels.masked_fill(groups == 0, 9), groups=groups)
    assert result.folds[:3].tolist() == [-1] * 3 and result.chance == approx(1 / 3)
    for points, targets, kept, cause in [
        (x, torch.arange(90), None, "must be floats"),
        (x, numbers, groups % 4, "5 folds needs at least 5 groups"),
        (x, numbers * 0, None, "nothing to predict"),
        (x * 0, labels, None, "are the same"),
    ]:
        with pytest.raises(ts.UndefinedValueError, match=cause):
            F.label_score(points, targets, groups=kept)
    with pytest.raises(ValueError, match="NaN"):
        F.label_score(x, numbers / (numbers > 0) * 0)


def test_the_metric_takes_targets_by_sequence_or_by_residue(device):
    curves = walks(range(10, 34), 5, device=device)
    labels, owners = ["ab"[i % 2] for i in range(24)], [i for i, x in enumerate(curves) for _ in x]
    by_sequence, by_residue = ts.LabelScore(level="protein"), ts.LabelScore(replicates=True)
    for part in (slice(0, 9), slice(9, 24)):
        by_sequence.update(curves[part], targets=labels[part], groups=[i // 2 for i in range(24)][part])
        batch, mask = padded(curves[part])
        by_residue.update(batch, mask, targets=batch[..., 0].sin())
    expected = F.label_score(torch.stack([x.mean(0) for x in curves]), labels, groups=[i // 2 for i in range(24)])
    assert_same(list(by_sequence.compute().values()), list(expected[:4]))
    restored, rows = ts.LabelScore(replicates=True).to(device), torch.cat(curves)
    restored.load_state_dict(by_residue.state_dict())
    assert_same(list(restored.compute().values()), list(F.label_score(rows, rows[:, 0].sin(), groups=owners)[:5]))
    with pytest.raises(ValueError, match="classes in every batch"):
        by_residue.update(curves[:1], targets=["a"])
