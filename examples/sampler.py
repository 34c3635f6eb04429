"""A random-walk Metropolis sampler for a correlated Gaussian.

python examples/sampler.py
"""

import numpy as np

import jitflow as jf

COVARIANCE = np.array([[1.0, 0.8], [0.8, 2.0]])
PRECISION = np.linalg.inv(COVARIANCE)


def log_density(x):
    return -0.5 * x @ PRECISION @ x


@jf.function
def metropolis(seed, count, step=1.5):
    generator = np.random.default_rng(seed)
    moves, thresholds = step * generator.standard_normal((count, 2)), np.log(generator.random(count))
    x, chain = np.zeros(2), np.zeros((count, 2))
    density = log_density(x)
    for i in range(count):
        proposal = x + moves[i]
        proposed = log_density(proposal)
        if thresholds[i] < proposed - density:
            x, density = proposal, proposed
        chain[i] = x
    return chain


if __name__ == "__main__":
    print(np.cov(metropolis(0, 500_000).T))
