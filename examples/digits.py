"""A deep energy corrects a Gaussian model of handwritten digits (scikit-learn's 8 x 8 images).

The Gaussian has the digits' means and covariances, and nothing else. A network tilts it to them,
and exp(-E) P0 / Z is a normalised density, which held-out digits judge.
"""

import numpy as np
from scipy import stats
from scipy.special import logsumexp
from sklearn.datasets import load_digits
from torch import nn

import retilt

BLUR = 0.3  # noise on each pixel, which runs from 0 to 1: whole grey levels have no density
COPIES = 6


def main(steps=600):
    rng = np.random.default_rng(0)
    images = rng.permutation(load_digits().images[:, None] / 16)
    data, test = (part.repeat(COPIES, axis=0) for part in (images[:1400], images[1400:]))
    data, test = (part + BLUR * rng.normal(size=part.shape) for part in (data, test))
    flat = data.reshape(len(data), -1)
    gaussian = stats.multivariate_normal(flat.mean(axis=0), np.cov(flat.T))
    reference, fresh = (gaussian.rvs(n, rng).reshape(-1, 1, 8, 8) for n in (20_000, 40_000))

    network = nn.Sequential(
        nn.Flatten(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 1)
    )
    result = retilt.fit(reference, to=data, energy=retilt.Torch(network, rate=0.01, steps=steps))

    scores = result.tilt.log_ratio(fresh)
    log_z = logsumexp(scores) - np.log(len(scores))  # from draws that the fit never saw
    gains = (result.tilt.log_ratio(test) - log_z).reshape(-1, COPIES).mean(axis=1)
    return {
        "Gaussian, nats an image": gaussian.logpdf(test.reshape(len(test), -1)).mean(),
        "gain from the tilt": gains.mean(),
        "its standard error": stats.sem(gains),
        "effective share of the draws": result.diagnostics.ess_share,
    }


if __name__ == "__main__":
    for name, value in main().items():
        print(f"{name}: {value:.3f}")
