"""The ResNet's own convolution and starting weights, against plain references."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn
from torchvision.models import resnet18, resnet50

from skal.nets import ResNetClassifier
from skal.nets.convolution import SmallMapConv2d, speed_up_small_maps
from skal.nets.initial_weights import whiten

RNG = np.random.default_rng(0)
#: Neighbouring pixels are alike, as in photographs.
IMAGES = torch.tensor(RNG.normal(size=(64, 3, 8, 8)).cumsum(2).cumsum(3) / 4).float()


@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (3, 5), (7, 8), (1, 9), (9, 9)])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (1, 2), (3, 1), (3, 2), (7, 2)])
def test_small_maps_give_the_values_and_gradients_of_a_convolution(shape, kernel, stride):
    layer = SmallMapConv2d(3, 5, kernel, stride, kernel // 2, bias=False).double()
    maps = torch.tensor(RNG.normal(size=(2, 3, *shape)), requires_grad=True)

    def with_gradients(output):
        return output, *torch.autograd.grad(output.sin().sum(), [maps, layer.weight])

    torch.testing.assert_close(
        with_gradients(layer._by_products(maps)),
        with_gradients(nn.functional.conv2d(maps, layer.weight, None, stride, kernel // 2)),
    )


@pytest.mark.parametrize("build", [resnet18, resnet50])
def test_a_whole_resnet_computes_the_same_in_bfloat16(build):
    torch.manual_seed(0)
    plain = build().eval()
    quick = deepcopy(plain)
    speed_up_small_maps(quick)
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        found, expected = (
            net(IMAGES[:2].repeat(1, 1, 5, 8)).float() for net in (quick, plain)
        )
    assert (found - expected).norm() < 0.03 * expected.norm()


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
