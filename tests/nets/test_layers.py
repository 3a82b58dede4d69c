"""The ResNet's starting weights, against plain references."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

from skal.nets import ResNetClassifier
from skal.nets.initial_weights import whiten

RNG = np.random.default_rng(0)
#: Neighbouring pixels are alike, as in photographs.
IMAGES = torch.tensor(RNG.normal(size=(64, 3, 8, 8)).cumsum(2).cumsum(3) / 4).float()


def test_a_whitening_stem_has_uncorrelated_outputs_and_their_negatives():
    stem = nn.Conv2d(3, 64, 3, bias=False)
    whiten(stem, IMAGES)
    outputs = stem(IMAGES).transpose(0, 1).flatten(1)
    moments = outputs[:27] @ outputs[:27].T / outputs.shape[1]
    torch.testing.assert_close(moments, torch.eye(27), atol=0.01, rtol=0)
    torch.testing.assert_close(outputs[27:54], -outputs[:27])


@pytest.mark.parametrize(
    ("images", "n_changed"),
    [
        (IMAGES[:, :1].expand(-1, 3, -1, -1), 18),  # grey, saved as RGB
        (0 * IMAGES, 0),
        (IMAGES.repeat(1, 4, 1, 1), 0),  # more directions than filters
    ],
)
def test_whitening_leaves_the_filters_that_it_has_no_direction_for(images, n_changed):
    stem = nn.Conv2d(images.shape[1], 64, 3, bias=False)
    before = stem.weight.clone()
    whiten(stem, images)
    assert (stem.weight != before).flatten(1).any(dim=1).sum() == n_changed


def test_a_new_resnet_starts_from_these_weights():
    net = ResNetClassifier(max_epochs=0, device="cpu").fit(IMAGES, np.arange(64) % 2)
    body, maps = net.module_.body, torch.randn(1, 64, 5, 5)
    torch.testing.assert_close(body.conv1.weight[27:54], -body.conv1.weight[:27])
    torch.testing.assert_close(body.layer1[0].conv1(maps), maps)


def test_twenty_steps_are_enough_to_predict_well():
    digits = load_digits()
    net = ResNetClassifier(max_epochs=20, device="cpu", random_state=0)
    net.fit(digits.images[:60], digits.target[:60])
    assert net.score(digits.images[1000:1200], digits.target[1000:1200]) > 0.65
