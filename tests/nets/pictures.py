"""A few dark and light images, and a ResNet for them."""

import numpy as np

from skal.nets import ResNetClassifier

RNG = np.random.default_rng(0)
CODES = np.arange(32) % 2
Y = np.array(["dark", "light"])[CODES]
X = (RNG.integers(100, size=(32, 8, 8, 3)) + 150 * CODES[:, None, None, None]).astype("u1")


def make_net(**settings):
    return ResNetClassifier(
        **{
            "max_epochs": 1,
            "batch_size": 16,
            "random_state": 0,
            "device": "cpu",
            **settings,
        }
    )
