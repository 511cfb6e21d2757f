"""Known ratios, against the best rival's recorded error (millinats, seed 0)."""

import more_tasks
import numpy as np
import pytest

import retilt

# The better of CatBoost 1.2.10 and LightGBM 4.7.0 (8 leaves), as benchmarks/peers.py runs them.
RIVAL = {"gaussian": 22.2, "detector": 6.5, "needle": 12.5, "rules": 19.8, "oblique": 100.2}
RIVAL |= {"resonance": 117.8, "claims": 8.3, "rare": 22.1, "tree": 21.5}


@pytest.mark.parametrize("name", RIVAL)
def test_the_default_beats_the_best_rival(name):
    task = more_tasks.load(name, 200_000)
    result = retilt.fit(task.reference, to=task.data)
    assert task.error(result.tilt.log_ratio(task.test)) < RIVAL[name] / 1.5
    assert task.weights_error(result.weights) < RIVAL[name] / 1.3
    assert result.diagnostics.verdict != "unusable"
    if name != "oblique":
        assert result.diagnostics.kl.value * 1000 == pytest.approx(
            task.error(np.zeros(len(task.test))), rel=0.12
        )
    if name == "needle":
        explanation = result.explain()
        assert set(explanation.columns.index[:5]) == {"x3", "x11", "x27", "x38", "x44"}
        assert set(explanation.pairs.index[:2]) == {"x11 × x27", "x38 × x44"}


@pytest.mark.parametrize("name", ["gaussian", "detector", "needle"])
def test_a_thousand_rows_beat_no_weights(name):
    task = more_tasks.load(name, 1000)
    log_ratio = retilt.fit(task.reference, to=task.data).tilt.log_ratio(task.test)
    assert task.error(log_ratio) < 0.7 * task.error(np.zeros(len(task.test)))
