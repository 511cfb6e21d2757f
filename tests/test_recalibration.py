"""A classifier's probabilities, against planted distortions."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import retilt
from retilt import RetiltError, recalibration


def test_platt_scaling_is_logistic_regression(rng):
    logits = rng.normal(0, 2, 5000)
    labels = rng.random(5000) < expit(0.5 * logits - 1)
    rival = LogisticRegression(C=np.inf, tol=1e-10).fit(logits[:, None], labels)
    found = recalibration.fit(expit(logits), to=labels, scaling="platt").predict(expit(logits))
    assert found == pytest.approx(rival.predict_proba(logits[:, None])[:, 1], abs=1e-3)


def test_a_temperature_is_recovered_and_the_losses_split(rng):
    logits = rng.normal(0, 1.5, (6000, 4))
    labels, chances = (logits + rng.gumbel(size=logits.shape)).argmax(1), softmax(2.5 * logits, 1)
    result = recalibration.fit(chances, to=labels, scaling="temperature")
    assert result.temperature == pytest.approx(2.5, rel=0.05)
    before, after = (result.losses.loc["log", when] for when in ("before", "after"))
    assert before.total == pytest.approx(log_loss(labels, chances))
    assert before.refinement == pytest.approx(log_loss(labels, softmax(logits, 1)), abs=0.003)
    assert after.calibration < 0.003 and len(result.reliability().to_dict()["layer"]) == 4


@pytest.mark.parametrize("classes", [2, 3])
def test_a_distorted_subgroup_is_named_and_mended(classes, rng, tmp_path):
    features = pd.DataFrame({"site": rng.choice(list("abcde"), 12_000), "age": rng.random(12_000)})
    logits = rng.normal(size=(12_000, classes))
    labels, own = (
        (logits + rng.gumbel(size=logits.shape)).argmax(1),
        features.site.to_numpy() == "c",
    )
    chances = softmax(logits + 1.5 * np.outer(own, np.arange(classes) == 1), 1)
    result = recalibration.fit(chances, to=labels, features=features)
    assert result.explain().subgroups.index[0] == "site = c"
    result.save(tmp_path / "m")
    mended = recalibration.load(tmp_path / "m").predict(chances, features)
    assert np.abs(mended - softmax(logits, 1))[own].mean() < 0.025


def test_exact_zeros_and_ones_come_out_finite(rng):
    said = rng.choice([0.0, 0.5, 1.0], 3000)
    labels = rng.random(3000) < 0.1 + 0.8 * said
    found = recalibration.fit(said, to=labels).predict([0.0, 0.5, 1.0])
    assert found == pytest.approx([0.1, 0.5, 0.9], abs=0.04)
    perfect = recalibration.fit(labels * 1.0, to=labels).predict([0.0, 1.0])
    assert np.isfinite(logit(perfect)).all()


def test_bad_input_is_named():
    with pytest.raises(RetiltError, match="through a sigmoid"):
        recalibration.fit([-2.0, 3.0], to=[0, 1])
    with pytest.raises(RetiltError, match="one class only"):
        recalibration.fit([0.2, 0.3], to=[0, 0])


def test_a_warmed_run_has_drifted(shared):
    model, station = (
        pd.read_parquet(shared / "climate" / f"{name}.parquet")
        for name in ("simulated", "observed")
    )
    tilt = retilt.fit(model, to=station, on=["tasmax", "pr"]).tilt
    warmed = tilt.apply(model.assign(tasmax=model.tasmax + 3))
    assert any("drifted" in reason for reason in warmed.diagnostics.reasons)
    assert not any("drifted" in reason for reason in tilt.apply(model).diagnostics.reasons)
