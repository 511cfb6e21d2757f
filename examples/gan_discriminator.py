"""A GAN's discriminator is a density ratio: its logit estimates log(P_data / P_generator).

This generator can only shift and stretch a Gaussian, so it cannot make the data's two modes.
The discriminator knows what is missing, and its ratio, as a weight, supplies it.
"""

import numpy as np
import torch
from scipy import stats
from torch import nn

import retilt

MODES, WIDTH = (-1.0, 2.0), 0.7


def real(count):
    return torch.tensor(MODES)[torch.randint(2, (count, 1))] + WIDTH * torch.randn(count, 1)


def main():
    torch.manual_seed(0)
    generator = nn.Linear(1, 1)
    critic = nn.Sequential(
        nn.Linear(1, 32), nn.SiLU(), nn.Linear(32, 32), nn.SiLU(), nn.Linear(32, 1)
    )
    forger = torch.optim.Adam(generator.parameters(), 0.02, betas=(0.5, 0.99))
    judge = torch.optim.Adam(critic.parameters(), 0.01, betas=(0.5, 0.99))
    for step in range(900):
        fake = generator(torch.randn(512, 1))
        if step < 500:
            forger.zero_grad()
            # The generator's usual loss is the discriminator's, with the sides swapped.
            retilt.torch_loss(data=critic(fake), reference=critic(real(512))).backward()
            forger.step()
        else:  # the generator rests, and the discriminator settles
            judge.param_groups[0]["lr"] *= 0.992
        judge.zero_grad()
        retilt.torch_loss(data=critic(real(512)), reference=critic(fake.detach())).backward()
        judge.step()

    with torch.no_grad():
        fake, data = generator(torch.randn(20_000, 1)), real(20_000)
        logit, weights = critic(data).numpy().ravel(), critic(fake).exp().numpy().ravel()
    fake, data = fake.numpy().ravel(), data.numpy().ravel()
    made = stats.norm(generator.bias.item(), abs(generator.weight.item()))
    truth = np.log(stats.norm.pdf(data[:, None], MODES, WIDTH).mean(axis=1)) - made.logpdf(data)
    balance = retilt.check(fake, to=data, weighted=weights).diagnostics.balance.iloc[0]
    return {
        "spread of the true log ratio": truth.std(),
        "error of the logit": np.sqrt(np.mean((logit - truth) ** 2)),
        "KS distance of the generator": balance.ks_before,
        "KS distance once weighted": balance.ks_after,
    }


if __name__ == "__main__":
    for name, value in main().items():
        print(f"{name}: {value:.3f}")
