"""The adapter for ResNetClassifier."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from skal.data import Rows
from skal.models.net import NetAdapter
from skal.nets.images import ImageRows
from skal.nets.selection import Selection


class ResNetAdapter(NetAdapter):
    """Leaves labels, weights and selection to the net, which handles them itself."""

    @property
    def is_costly(self) -> bool:
        """On a frozen backbone, a fit is as cheap as a linear model's."""
        return super().is_costly and not self.classifier.frozen

    @property
    def has_committee(self) -> bool:
        """A ResNet has no dropout."""
        return False

    @property
    def takes_weights(self) -> bool:
        """Whether the criterion can give each row's loss."""
        criterion = self.classifier.criterion
        return criterion.__module__.startswith("torch.") or hasattr(criterion, "reduction")

    def open_pool(self, X: Rows) -> Rows:
        """Return X in a form that all rounds share, so that each image is read once."""
        if len(self.preprocessing):
            return super().open_pool(X)
        self.classifier.check_parameters()
        X = self.preprocessing.transform(X)  # another model may have opened it
        images, rows = self.classifier.open_images(X)
        return images if len(rows) == len(images) else ImageRows(images, rows)

    def check_features(self, features: Rows) -> None:
        """Build the module, which reads a sample of the images and the weights."""
        if not self.classifier.initialized_:
            self.classifier.initialize_for(self.classifier.open_images(features)[0], [0, 1])
        super().check_features(features)

    def _initialize(self, X: Rows) -> None:
        self.classifier.initialized_ = False  # the module is built once the data is there

    def _train(
        self,
        X: Rows,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        selection: Selection | None = None,
        **fit_params: Any,
    ) -> None:
        net = self.classifier
        examples = net.make_examples(X, y, weights, selection)
        if not net.initialized_:
            known = self.known_classes if len(self.known_classes) else self.classes
            net.initialize_for(examples.images, known)
            self._outputs = net.classes_
            self._load_start()
        net.train_on(examples, **fit_params)

    def _batches(self, X: Rows) -> Iterator[Any]:
        net = self.classifier
        return (inputs for inputs, _ in net.get_iterator(net.get_dataset(X)))
