"""ResNetClassifier: a skorch classifier of images that trains fast."""

import math
import os
from enum import Enum
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_array
from skorch import NeuralNetClassifier

from skal._sklearn import Interval, InvalidParameterError, StrOptions, check_constraints
from skal.data import draw_seed
from skal.data.target import distinct, read_complete_labels
from skal.nets.backbone import ImageFormat, ResNet
from skal.nets.batches import Examples, ScoringBatches, TrainingBatches
from skal.nets.fitting import TrainingRun
from skal.nets.images import PHOTO_SIZE, ImageSet
from skal.nets.runtime import make_pickles_portable, resolve_device, seeded, within_memory
from skal.nets.selection import Selection

#: For each way to train: the peak rate, the epochs, and the fewest steps.
_RECIPES = {
    "scratch": (3e-3, 40, 100),
    "fine-tuned": (1e-3, 10, 60),
    "frozen": (2e-2, 20, 200),
}
_CONSTRAINTS = {
    "architecture": [StrOptions({"resnet18", "resnet34", "resnet50"})],
    "weights": [str, os.PathLike, Enum, None],
    "frozen": ["boolean"],
    "image_size": [Interval(Integral, 1, None, closed="left"), None],
    "crop": ["boolean"],
    "flip": ["boolean"],
    "lr": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
    "max_epochs": [Interval(Integral, 0, None, closed="left"), StrOptions({"auto"})],
    "batch_size": [Interval(Integral, 1, None, closed="left")],
    "random_state": ["random_state"],
}


class ResNetClassifier(NeuralNetClassifier):
    """A torchvision ResNet for arrays of images, Datasets or photographs by path.

    X is an array or tensor of shape (n, H, W), (n, C, H, W) or (n, H, W, C), uint8
    or float; a Dataset of such images; or a list of files or PIL images. Scaling,
    the stem and the number of outputs are taken from the data.

    Parameters
    ----------
    architecture : {"resnet18", "resnet34", "resnet50"}, default="resnet18"
        The network.
    weights : str, path or torchvision Weights, default=None
        Pretrained weights: a torchvision name such as "DEFAULT", a Hugging Face name
        such as "timm/resnet18.a1_in1k", or a state dict in a file. They must be those
        of `architecture`. None starts from scratch, with a first layer that whitens
        small images.
    frozen : bool, default=False
        Whether to train only the last layer. Each image is then embedded once, and
        never cropped or flipped.
    image_size : int, default=None
        The side of the square that images are resized to; photographs are cropped to
        it at their centre. None is the images' own size, at most 224 for photographs;
        with `weights`, it is four times their size, up to 224.
    crop : bool, default=True
        Whether to shift training images by up to an eighth of their side.
    flip : bool, default=False
        Whether to mirror half of them. It helps photographs, and harms digits.
    lr : float or "auto", default="auto"
        The peak of a rate that rises for a quarter of the steps and then falls to 0,
        unless an `LRScheduler` callback takes over. "auto" is 0.003 from scratch,
        0.001 to fine-tune and 0.02 when frozen.
    max_epochs : int or "auto", default="auto"
        "auto" is 40 from scratch, 10 to fine-tune and 20 when frozen, or as many more
        as it takes to reach 100, 60 and 200 steps.
    batch_size : int, default=128
        Images a step.
    device : str, default="auto"
        A torch device; "auto" is a CUDA GPU if there is one.
    random_state : int, RandomState or None, default=None
        Seeds the weights, the order and the augmentation.
    **kwargs
        Other parameters of `skorch.NeuralNetClassifier`, but none for its iterators,
        dataset or module. Here the defaults are AdamW,
        cross-entropy, no validation split and no log.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.

    See Also
    --------
    skal.encoders.ImageEncoder : Frozen features of any timm model, for a Pipeline.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skal.nets import ResNetClassifier
    >>> digits = load_digits()
    >>> net = ResNetClassifier(max_epochs=1).fit(digits.images[:32], digits.target[:32])
    >>> net.predict_proba(digits.images[:5]).shape
    (5, 10)
    """

    def __init__(
        self,
        architecture: str = "resnet18",
        *,
        weights: Any = None,
        frozen: bool = False,
        image_size: int | None = None,
        crop: bool = True,
        flip: bool = False,
        lr: float | str = "auto",
        max_epochs: int | str = "auto",
        batch_size: int = 128,
        device: Any = "auto",
        random_state: Any = None,
        **kwargs: Any,
    ) -> None:
        defaults = {
            "module": ResNet,
            "criterion": torch.nn.CrossEntropyLoss,
            "optimizer": torch.optim.AdamW,
            "train_split": None,
            "use_caching": True,  # scoring callbacks could not slice the examples
            "verbose": 0,
        }
        settings = {"lr": lr, "max_epochs": max_epochs, "batch_size": batch_size}
        super().__init__(**{**defaults, **kwargs}, **settings, device=device)
        self.architecture = architecture
        self.weights = weights
        self.frozen = frozen
        self.image_size = image_size
        self.crop = crop
        self.flip = flip
        self.random_state = random_state

    @property
    def device(self) -> str:
        """The device in use, with "auto" resolved as skorch needs it."""
        return str(resolve_device(vars(self)["device"]))

    @device.setter
    def device(self, device: Any) -> None:
        self.__dict__["device"] = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train from the start or, under `warm_start`, from the current weights.

        Parameters
        ----------
        X : images
            See the class's description.
        y : array-like of shape (n_images,)
            Labels of any type. May be None for a Dataset of (image, label) pairs.
        sample_weight : array-like of shape (n_images,), default=None
            Weights of the images in the loss.

        Returns
        -------
        self : ResNetClassifier
            The fitted net.
        """
        examples = self.make_examples(X, y, sample_weight)
        if not (self.warm_start and self.initialized_):
            self.initialize_for(examples.images, examples.labels)
        return self.train_on(examples)

    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: Any = None,
        sample_weight: Any = None,
        epochs: Any = None,
    ) -> Self:
        """Train on from the current weights; `classes` lists all labels on a first call."""
        examples = self.make_examples(X, y, sample_weight)
        if not self.initialized_:
            self.initialize_for(
                examples.images, examples.labels if classes is None else classes
            )
        return self.train_on(examples, epochs)

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest label of each image."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def check_parameters(self) -> None:
        """Refuse a bad parameter by name."""
        check_constraints(_CONSTRAINTS, self.get_params(deep=False), type(self).__name__)
        prefixes = ("iterator_", "dataset__", "module__")
        if unused := [n for n in vars(self) if n.startswith(prefixes) and "__" in n]:
            raise InvalidParameterError(
                f"{type(self).__name__} builds its own module and batches, so it takes "
                f"no {unused}."
            )
        if self.frozen and self.weights is None:
            raise InvalidParameterError("frozen=True needs pretrained `weights`.")

    def open_images(self, X: Any) -> tuple[ImageSet, np.ndarray]:
        """Return the set that reads X for this net, and the positions of X in it."""
        size = self.image_format_.shape[0] if self.initialized_ else self.image_size
        return ImageSet.of(X, size, resolve_device(self.device))

    def make_examples(
        self, X: Any, y: Any, sample_weight: Any = None, selection: Selection | None = None
    ) -> Examples:
        """Check the parameters and the training data, and join the latter."""
        self.check_parameters()
        images, rows = ImageSet.of(X, self.image_size, resolve_device(self.device))
        if y is None and isinstance(X, torch.utils.data.Dataset):
            y = [X[row][1] for row in range(len(rows))]
            y = [label.item() if torch.is_tensor(label) else label for label in y]
        if sample_weight is not None:
            sample_weight = check_array(
                sample_weight, ensure_2d=False, ensure_non_negative=True
            )
            if sample_weight.shape != rows.shape or not sample_weight.any():
                raise ValueError("sample_weight must have an entry an image, not all zero.")
        return Examples(images, rows, read_complete_labels(y, X), sample_weight, selection)

    def initialize_for(self, images: ImageSet, labels: Any) -> None:
        """Build the module that suits these images and labels."""
        self.classes_inferred_ = distinct(np.asarray(labels))
        self.image_format_ = ImageFormat.of(images.sample, self.weights is not None)
        with seeded(draw_seed(self.random_state), self.device):
            self.initialize()
        make_pickles_portable(self)
        if self.weights is None:
            self.module_.adapt_stem(images.sample)

    def train_on(self, examples: Examples, epochs: int | None = None) -> Self:
        """Train the initialised net."""
        if len(unknown := np.setdiff1d(examples.labels, self.classes_)):
            raise ValueError(
                f"The labels {unknown} are not among the classes {self.classes_}."
            )
        with seeded(draw_seed(self.random_state) + len(self.history), self.device):
            TrainingRun(self, examples, epochs).run()
        return self

    def count_epochs(self, steps_per_epoch: int) -> int:
        """Return `max_epochs`, with "auto" resolved."""
        _, epochs, min_steps = self._recipe()
        if self.max_epochs != "auto":
            return self.max_epochs
        return max(epochs, math.ceil(min_steps / steps_per_epoch))

    def peak_rate(self, lr: Any) -> float:
        """Return a learning rate, with "auto" resolved."""
        return self._recipe()[0] if isinstance(lr, str) else float(lr)

    def _recipe(self) -> tuple[float, int, int]:
        if self.weights is None:
            return _RECIPES["scratch"]
        return _RECIPES["frozen" if self.frozen else "fine-tuned"]

    # The methods below override skorch's own.

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted."""
        return np.unique(super().classes_)

    def get_params(self, deep: bool = True, **kwargs: Any) -> dict[str, Any]:
        """Return the parameters as they were given."""
        return {**super().get_params(deep, **kwargs), "device": vars(self)["device"]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        is_auto = state["device"] == "auto"
        super().__setstate__({**state, "device": str(resolve_device(state["device"]))})
        if is_auto:
            self.device = "auto"

    def initialize_module(self) -> Self:
        """Build the ResNet; before any fit, for `classes` and RGB images."""
        if not hasattr(self, "image_format_"):  # as when `load_params` is to follow
            side = self.image_size or PHOTO_SIZE
            self.image_format_ = ImageFormat((side, side, 3), (0.0,) * 3, (1.0,) * 3, 0.0)
        self.module_ = self.module(
            self.image_format_,
            len(self.classes_),
            self.architecture,
            self.weights,
            self.frozen,
            self.image_size,
        )
        return self

    def get_params_for_optimizer(self, prefix: str, named_parameters: Any) -> Any:
        """Resolve the rate, and fuse Adam's update into one kernel."""
        learnable = [(name, p) for name, p in named_parameters if p.requires_grad]
        args, kwargs = super().get_params_for_optimizer(prefix, learnable)
        kwargs["lr"] = self.peak_rate(kwargs["lr"])
        if self.optimizer in (torch.optim.AdamW, torch.optim.Adam):
            kwargs.setdefault("fused", True)
        return args, kwargs

    def get_dataset(self, X: Any, y: Any = None) -> Any:
        """Return examples, whatever form the images have."""
        if isinstance(getattr(X, "dataset", X), Examples):
            return X
        self.check_is_fitted()
        images, rows = self.open_images(X)
        if not isinstance(getattr(X, "base", X), ImageSet):
            images.is_streamed = True  # read once, so not worth keeping
            self.image_format_.check_scale(images.pixels(rows[:8]))
        return Examples(images, rows, np.zeros(len(rows)))

    def get_iterator(self, dataset: Any, training: bool = False) -> ScoringBatches:
        """Return batches that are gathered on the device, with no loader."""
        if not training:
            return ScoringBatches(dataset, self.module_)
        return TrainingBatches(
            dataset,
            self.module_,
            self.classes_,
            self.batch_size,
            crop=self.crop,
            flip=self.flip,
        )

    def evaluation_step(self, batch: Any, training: bool = False) -> torch.Tensor:
        """Return the logits of a batch, in parts if the GPU has no room for it."""
        step = super().evaluation_step
        return torch.cat(within_memory(lambda x: step((x, None), training), batch[0]))

    def get_loss(self, y_pred: Any, y_true: Any, *args: Any, **kwargs: Any) -> Any:
        """Return the loss for labels of any type or, in training, for their positions."""
        targets = (
            y_true if torch.is_tensor(y_true) else np.searchsorted(self.classes_, y_true)
        )
        return super().get_loss(y_pred, targets, *args, **kwargs)
