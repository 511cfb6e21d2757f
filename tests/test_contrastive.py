"""`infonce`, the `Torch` energy, and the examples."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logsumexp

import retilt
from retilt import RetiltError
from retilt.methods import Method
from retilt.observables import power

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize(
    ("method", "loss"),
    [("nce", "log"), ("maxent", "log"), ("infonce", "log"), ("infonce", "squared")],
)
def test_the_methods_recover_one_theta(method, loss, rng):
    sides = {"x": rng.normal(0, 1.5, 40_000)}, {"x": rng.normal(1.1, 0.8, 40_000)}
    energy = retilt.Linear(["x", power("x", 2)])
    result = retilt.fit(sides[0], to=sides[1], energy=energy, method=method, loss=loss)
    table = result.explain().coefficients
    truth = [np.log(0.8 / 1.5) + 1.1**2 / 1.28, -1.1 / 0.64, 1 / 1.28 - 1 / 4.5]
    assert (np.abs(table.theta - truth) < 3.5 * table.se).all() and table.se.max() < 0.04


@pytest.mark.parametrize("loss", ["log", "squared"])
def test_infonce_slopes_are_the_values_derivatives(loss, rng):
    objective = Method("infonce", retilt.loss(loss)).objective(rng.random(40) < 0.3, rng.random(40))
    scores, steps = rng.normal(size=40), 1e-6 * np.eye(40)
    values = [[objective.terms(scores + s * step).value.sum() for step in steps] for s in (1, -1)]
    assert objective.terms(scores).slope == pytest.approx(np.subtract(*values) / 2e-6, abs=1e-6)


def test_infonce_with_the_default_energy(rng):
    reference, data = rng.normal(size=(2, 8000, 2)) + np.array([[0, 0], [0.7, 0]])[:, None]
    found = retilt.fit(reference, to=data, method="infonce").tilt.log_ratio(data)
    assert np.sqrt(np.mean((found - 0.7 * data[:, 0] + 0.245) ** 2)) < 0.1


def test_torch_loss_is_pytorchs_own(torch):
    torch.manual_seed(0)
    data, rivals = (torch.randn(shape, dtype=float, requires_grad=True) for shape in (6, (6, 4)))
    both, functional = torch.cat([data[:, None], rivals], 1), torch.nn.functional
    labels = (torch.arange(5) == 0).expand(6, 5).double()
    expected = {
        "infonce": functional.cross_entropy(both, labels),
        "nce": functional.binary_cross_entropy_with_logits(both - np.log(4), labels),
        "maxent": rivals.exp().mean() - data.mean(),
    }
    for method, value in expected.items():
        found = retilt.torch_loss(data=data, reference=rivals, method=method)
        slopes = (torch.autograd.grad(v, rivals, retain_graph=True)[0] for v in (found, value))
        assert found.item() == pytest.approx(value.item()) and torch.allclose(*slopes)


def test_a_module_on_a_table_saves_without_pickle(torch, rng, tmp_path):
    torch.manual_seed(0)
    reference, data = rng.normal(size=(2, 4000, 2)) + np.array([[0, 0], [0.7, 0]])[:, None]
    nn = torch.nn
    module = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
    before = module[0].weight.clone()
    tilt = retilt.fit(reference, to=data, energy=retilt.Torch(module, rate=0.02, steps=150)).tilt
    found = tilt.log_ratio(data)
    assert np.sqrt(np.mean((found - 0.7 * data[:, 0] + 0.245) ** 2)) < 0.15
    assert torch.equal(module[0].weight, before)
    tilt.save(tmp_path / "m")
    for options in ({}, {"module": module}):
        assert retilt.load(tmp_path / "m", **options).log_ratio(data) == pytest.approx(
            found, abs=1e-5
        )
    with pytest.raises(RetiltError, match="one number a row"):
        retilt.fit(reference, to=data, energy=retilt.Torch(nn.Linear(2, 3)))


def test_a_module_on_tokens(torch, rng):
    torch.manual_seed(0)
    reference, data = (
        rng.integers(4, size=(3000, 5)),
        rng.choice(4, (3000, 5), p=[0.4, 0.2, 0.2, 0.2]),
    )
    module = torch.nn.Sequential(torch.nn.EmbeddingBag(4, 1, mode="sum"))
    result = retilt.fit(reference, to=data, energy=retilt.Torch(module, rate=0.1, steps=200))
    truth = np.log(2) * (reference == 0).sum(axis=1)
    truth -= logsumexp(truth, b=1 / 3000)
    assert np.std(np.log(result.weights) - truth) < 0.15
    with pytest.raises(RetiltError, match="Torch"):
        retilt.fit(reference[:, :, None], to=data[:, :, None])


def example(name):
    return runpy.run_path(EXAMPLES / f"{name}.py")["main"]


def test_a_discriminator_is_a_ratio(torch):
    spread, error, before, after = example("gan_discriminator")().values()
    assert error < spread / 4 and after < before / 3


def test_word_vectors_factorise_shifted_pmi(torch):
    products, shifted = example("word_vectors")()
    assert products == pytest.approx(shifted, abs=1e-4)


def test_a_deep_energy_improves_a_gaussian_of_digits(torch):
    _, gain, error, _ = example("digits")(steps=300).values()
    assert gain > 4 * error
