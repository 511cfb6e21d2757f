"""word2vec's negative sampling is `nce`: word vectors factorise the pointwise mutual information.

The data are (word, context) pairs. The reference pairs each word with k contexts drawn by their
frequency alone. With enough dimensions and no empty cell, u[word] . v[context] = PMI - log k.
"""

import numpy as np
import torch

import retilt

TOPICS = ("cat dog horse sheep", "bread cheese soup apple", "train boat car cart")
WORDS = " ".join(TOPICS).split()
NEGATIVES = 5


def count_pairs(length=60_000):
    """Neighbours in a made-up text that tends to stay on its topic."""
    rng = np.random.default_rng(0)
    topic = np.cumsum((rng.random(length) < 0.4) * rng.integers(1, 3, length)) % len(TOPICS)
    text = 4 * topic + rng.choice(4, length, p=[0.4, 0.3, 0.2, 0.1])
    counts = np.zeros((len(WORDS), len(WORDS)))
    np.add.at(counts, (text[:-1], text[1:]), 1)
    return counts + counts.T


def main():
    counts = count_pairs()
    by_chance = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    torch.manual_seed(0)
    words, contexts = ((0.3 * torch.randn(counts.shape)).double().requires_grad_() for _ in "uv")
    optimiser = torch.optim.LBFGS(
        [words, contexts],
        max_iter=500,
        tolerance_grad=1e-6,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    )

    def cost():
        optimiser.zero_grad()
        # word2vec's logit is u . v. Against k times as much noise, that is the log ratio - log k.
        # Each pair is weighted by how often it occurs, and by how often it would be drawn.
        scores = words @ contexts.T + np.log(NEGATIVES)
        value = counts.sum() * retilt.torch_loss(
            data=scores, to_weights=counts, reference=scores, weights=NEGATIVES * by_chance
        )
        value.backward()
        return value

    optimiser.step(cost)
    return (words @ contexts.T).detach().numpy(), np.log(counts / by_chance) - np.log(NEGATIVES)


if __name__ == "__main__":
    products, shifted = main()
    for pair in (("cat", "dog"), ("cat", "soup"), ("boat", "cart")):
        cell = tuple(map(WORDS.index, pair))
        print(f"{pair}: u . v = {products[cell]:.4f}, PMI - log k = {shifted[cell]:.4f}")
    print(f"largest difference: {np.abs(products - shifted).max():.1e}")
