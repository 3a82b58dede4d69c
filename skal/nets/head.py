"""Any skorch classifier as the head of a model."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from sklearn import config_context
from skorch import NeuralNetBinaryClassifier
from skorch.callbacks import EpochScoring
from skorch.dataset import ValidSplit
from torch import nn

from skal._sklearn import InvalidParameterError
from skal.models.head import Head
from skal.models.rows import spread_rows, take_rows
from skal.models.selection import Selection
from skal.nets.embedding import catching
from skal.nets.inputs import make_dataset, scoring_batches
from skal.nets.outputs import has_stock_loss, probabilities
from skal.nets.runtime import seeded
from skal.nets.trainer import Trainer, has_stock_loader


class NetHead(Head):
    """Fit, score and embed with a skorch net, as the user wrote it.

    Integer labels that name outputs of the module are its targets. Any other labels
    are numbered by their place among the known classes.
    """

    learns_embedding = True
    selects_in_training = True

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._start: dict[str, Any] | None = None
        self._outputs: np.ndarray | None = None  # the label behind each output

    @property
    def is_costly(self) -> bool:
        """A net is not trained again just to cross-validate it."""
        return True

    @property
    def takes_weights(self) -> bool:
        """Whether each row's loss can be had, and matched to its row."""
        return has_stock_loss(self.classifier) and has_stock_loader(self.classifier)

    @property
    def has_class_weights(self) -> bool:
        """Whether the criterion weighs the classes."""
        net = self.classifier
        return any(
            getattr(net, f"criterion__{name}", getattr(net.criterion, name, None))
            is not None
            for name in ("weight", "pos_weight")
        )

    @property
    def can_warm_start(self) -> bool:
        """A net can always go on from its weights."""
        return True

    def check_input(self, X: Any) -> None:
        """Run two rows through the net, and refuse what it cannot read or returns amiss."""
        if not self.classifier.initialized_:
            self._initialize()
        self._probe(X)
        if self.layer is not None:
            self.embed(spread_rows(X, 2))

    def start_from(self, previous: Head, X: Any, y: np.ndarray) -> None:
        """Make the next fit go on from the weights of `previous`."""
        if np.array_equal(previous.known_classes, self.known_classes):
            self._start = previous.classifier.module_.state_dict()

    def fit(self, X: Any, y: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Train from the original weights, on rows in random order."""
        X, y, weights = self._weigh_or_repeat(X, y, weights)
        # skorch does not shuffle by default, and a pool may be sorted by class.
        order = np.random.default_rng(self.seed).permutation(len(y))
        self._initialize()
        weights = None if weights is None else weights[order]
        self._train(take_rows(X, order), y[order], weights)

    def fit_selecting(self, X: Any, y: np.ndarray, selection: Selection) -> None:
        """Train on the part of each large batch that `selection` chooses."""
        self._initialize()
        self._train(X, y, selection=selection)

    def update(self, X: Any, y: np.ndarray) -> None:
        """Take one pass over these rows, from the current weights."""
        if not self.classifier.initialized_:
            self._initialize()
        self.seed += 1
        self._train(X, y, seen=self.known_classes, epochs=1)

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest of the labels."""
        proba = self.scores(X)
        if isinstance(self.classifier, NeuralNetBinaryClassifier):
            return self.classes[(proba[:, 1] > self.classifier.threshold).astype(np.intp)]
        return self.classes[proba.argmax(axis=1)]

    def scores(self, X: Any) -> np.ndarray:
        """Return probabilities over the classes that the net was trained on."""
        return self._among_seen(self._forward(X, embed=False)[0])

    def embed(self, X: Any) -> np.ndarray:
        """Return the penultimate layer, or the layer that the user named."""
        return self._forward(X, embed=True)[1]

    def scores_beside_embeddings(self, X: Any) -> np.ndarray:
        """Return both from one pass."""
        proba, embeddings = self._forward(X, embed=True)
        return np.hstack([self._among_seen(proba), embeddings])

    def _initialize(self) -> None:
        net = self.classifier
        if _has_default_split(net) and not _has_callback_on_valid(net):
            net.train_split = None  # every label was paid for, so all of them train
        with seeded(self.seed, net.device):
            net.initialize()
        self._load_start()

    def _load_start(self) -> None:
        if self._start is not None:
            self.classifier.module_.load_state_dict(self._start)
            self._start = None

    def _train(
        self,
        X: Any,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        selection: Selection | None = None,
        seen: np.ndarray | None = None,
        **fit_params: Any,
    ) -> None:
        net = self.classifier
        self._seen = np.unique(y) if seen is None else seen
        if self._outputs is None:
            self._outputs = self._assign_outputs(self._probe(X))
        is_binary = isinstance(net, NeuralNetBinaryClassifier)
        targets = np.searchsorted(self._outputs, y)
        targets = targets.astype(np.float32 if is_binary else np.int64)
        if selection is not None:
            n_selected = math.ceil(selection.fraction * len(y)) * net.max_epochs
            selection.begin(n_selected, torch, net.device)
        with seeded(self.seed, net.device), config_context(enable_metadata_routing=False):
            trainer = Trainer(net, weights, selection)
            trainer.train(make_dataset(net, X, targets), targets, **fit_params)

    def _probe(self, X: Any) -> int:
        """Return the number of classes that the net can tell apart."""
        proba, _ = self._forward(spread_rows(X, 2), embed=False)
        sums_to_one = np.allclose(proba.sum(axis=-1), 1, atol=0.02) and proba.min() >= 0
        if np.isfinite(proba).all() and (proba.ndim != 2 or not sums_to_one):
            raise InvalidParameterError(
                "The net's predict_proba does not give probabilities. If the module "
                "returns logits, set criterion=torch.nn.CrossEntropyLoss: under skorch's "
                "default, NLLLoss, it must end with a softmax. With a criterion of your "
                "own, set predict_nonlinearity."
            )
        return proba.shape[1]

    def _assign_outputs(self, width: int) -> np.ndarray:
        classes = self.known_classes if len(self.known_classes) else self.classes
        if classes.dtype.kind in "iuf" and classes[0] >= 0 and classes[-1] < width:
            return np.arange(width)
        if len(classes) > width:
            raise InvalidParameterError(
                f"The net has {width} outputs, too few for the classes {classes.tolist()}."
            )
        return classes

    def _among_seen(self, proba: np.ndarray) -> np.ndarray:
        if len(self.classes) == proba.shape[1]:
            return proba
        outputs = np.arange(proba.shape[1]) if self._outputs is None else self._outputs
        proba = proba[:, np.searchsorted(outputs, self.classes)] + 1e-30
        return proba / proba.sum(axis=1, keepdims=True)

    def _batches(self, X: Any) -> Iterator[Any]:
        return scoring_batches(self.classifier, X)

    def _forward(self, X: Any, *, embed: bool) -> tuple[np.ndarray, np.ndarray]:
        net, probas, embeddings = self.classifier, [], [torch.empty(0)]
        width = 0 if self._outputs is None else len(self._outputs)
        watch: Any = catching(net.module_, self.layer, width) if embed else nullcontext([])
        with _evaluating(net.module_), seeded(self.seed, net.device), watch as caught:
            for inputs in self._batches(X):
                probas.append(probabilities(net, net.infer(inputs)))
                embeddings.extend(part.flatten(1).float().cpu() for part in caught)
        return torch.cat(probas).cpu().numpy(), torch.cat(embeddings).numpy()


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def _has_default_split(net: Any) -> bool:
    default = vars(ValidSplit(5, stratified=True))
    return type(net.train_split) is ValidSplit and vars(net.train_split) == default


def _has_callback_on_valid(net: Any) -> bool:
    listed = net.callbacks if isinstance(net.callbacks, list | tuple) else []
    callbacks = [item[1] if isinstance(item, tuple) else item for item in listed]
    return any(
        (isinstance(callback, EpochScoring) and not callback.on_train)
        or callable(monitor := getattr(callback, "monitor", None))
        or "valid" in str(monitor)
        for callback in callbacks
    )
