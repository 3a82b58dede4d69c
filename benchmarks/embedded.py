"""Texts and images as skal's encoders give them, some with a misleading subgroup."""

import numpy as np

from benchmarks.datasets import (
    PRETRAINED,
    Split,
    encoded,
    load_cifar,
    split_by_mask,
    step_imbalanced,
    with_pool,
)
from benchmarks.sources import cached, celeba_sample, read

DINO = "timm/vit_small_patch14_dinov2.lvd142m"
N_CIFAR = 25_000


@cached
def text_embeddings(folder, name):
    from skal.encoders import TextEncoder

    return TextEncoder().transform(read(folder, name).text)


def embed_images(split, model, size):
    from skal.encoders import ImageEncoder

    return encoded(split, ImageEncoder(model, image_size=size))


@cached
def cifar(folder, name, model, size) -> Split:
    return embed_images(with_pool(load_cifar(folder, name), slice(N_CIFAR)), model, size)


def cifar10_lt(folder, seed) -> Split:
    return step_imbalanced(cifar(folder, "cifar10", DINO, 98), range(5, 10), 0.1, seed)


def cifar100(folder) -> Split:
    return cifar(folder, "cifar100", PRETRAINED, 96)


def frame(images, colours):
    framed = np.tile(colours[:, None, None], (1, 40, 40, 1))
    framed[:, 4:-4, 4:-4] = images
    return framed


def tint(images, colours):
    return (0.75 * images + 0.25 * colours[:, None, None]).astype(np.uint8)


#: How each set is marked, and its two classes of CIFAR-10.
MARKED = {"framed": (frame, (1, 9)), "tinted": (tint, (3, 6))}


@cached
def marked(folder, name) -> Split:
    """Two CIFAR-10 classes with a green or blue mark.

    Its colour agrees with the class in 95% of the pool, and in half of the test set.
    """
    split, rng = load_cifar(folder), np.random.default_rng(0)
    mark, classes = MARKED[name]

    def part(X, y, agreement):
        rows = np.isin(y, classes)
        y = (y[rows] == classes[1]).astype(int)
        subgroups = np.where(rng.random(len(y)) < agreement, y, 1 - y)
        colours = np.array([[60, 160, 60], [60, 90, 190]])[subgroups]
        colours = (colours + rng.integers(-25, 26, colours.shape)).astype(np.uint8)
        return mark(X[rows], colours), y, subgroups

    parts = *part(split.X, split.y, 0.95), *part(split.X_test, split.y_test, 0.5)
    return embed_images(Split(*parts), PRETRAINED, 84)


@cached
def celeba_faces(folder):
    """Return the first 36,000 faces of the sample, and their embeddings."""
    from skal.encoders import ImageEncoder

    faces = celeba_sample(folder)[:36_000]
    return faces, ImageEncoder(PRETRAINED, image_size=112).transform(faces.path)


def celeba(folder, label) -> Split:
    """Split the faces by identity; the subgroup is `Male`."""
    faces, X = celeba_faces(folder)
    y, subgroups = (faces[[label, "Male"]] > 0).to_numpy(int).T
    return split_by_mask(X, y, faces.identity.to_numpy() % 5 >= 3, subgroups)
