"""The adapter for any skorch classifier."""

import math
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from sklearn import config_context
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from skorch import NeuralNetBinaryClassifier
from skorch.callbacks import EpochScoring, InputShapeSetter
from skorch.dataset import ValidSplit

from skal._sklearn import InvalidParameterError
from skal.data import Dataset, Estimator, Rows, count_rows, draw_seed
from skal.data.containers import spread_rows, take_rows
from skal.models.adapter import ClassifierAdapter
from skal.models.preprocessing import split_pipeline
from skal.nets.embedding import catching
from skal.nets.inference import forward, has_dropout
from skal.nets.inputs import as_input, column_names, in_column_order, scoring_batches
from skal.nets.outputs import has_stock_loss
from skal.nets.runtime import make_pickles_portable, seeded
from skal.nets.selection import Selection
from skal.nets.trainer import has_stock_loader, train

_COMMITTEE_SIZE = 20
#: One shuffle in 40,320 leaves so many rows in order.
_ORDER_TRIAL_ROWS = 8
#: These build their state again when they find none.
_RESTARTABLE = (torch.optim.Adam, torch.optim.AdamW, torch.optim.RMSprop, torch.optim.SGD)


class NetAdapter(ClassifierAdapter):
    """Fit, score and embed with a skorch net, as the user wrote it.

    Integer labels that name outputs of the module are its targets. Any other labels
    are numbered by their place among the known classes.
    """

    learns_embedding = True
    #: The names of a frame's columns when the net was initialised; skorch keeps none.
    _columns: list[Any] | None = None
    #: The dtype kind of the net's input, if that is one dense matrix.
    _matrix_kind: str | None = None

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._start: dict[str, Any] | None = None
        self._outputs: np.ndarray | None = None  # the label behind each output

    @property
    def is_costly(self) -> bool:
        """A net is not trained again just to cross-validate it."""
        return not self.is_frozen

    @property
    def selects_in_training(self) -> bool:
        """Whether the net has a training loop to select in."""
        return not self.is_frozen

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

    @property
    def has_committee(self) -> bool:
        """Whether the module has a dropout layer, by which `committee_proba` can vary."""
        net = self.classifier
        if not net.initialized_:
            with seeded(self.seed, net.device):
                net = self.fresh(self.seed).classifier.initialize()
        return has_dropout(net.module_)

    def committee_proba(self, X: Rows) -> Iterator[np.ndarray]:
        """Yield the probabilities of passes with dropout on, a column a class."""
        net, features = self.classifier, self.preprocessing.transform(X)
        rng = np.random.default_rng(self.seed)
        for _ in range(_COMMITTEE_SIZE):
            with seeded(draw_seed(rng), net.device):
                proba, _ = forward(net, self._batches(features), dropout=True)
            yield self._among_seen(proba)

    def check_features(self, features: Rows) -> None:
        """Run two rows through the net, and refuse what it cannot read or returns amiss."""
        if not self.classifier.initialized_:
            self._initialize(features)
        self._probe(features)
        if self.layer is not None:
            self._embed(spread_rows(features, 2))

    def fit_selecting(self, data: Dataset, selection: Selection) -> None:
        """Train on the part of each large batch that `selection` chooses."""
        data = self.preprocessing.fit(data)
        self._initialize(data.X)
        self._seen = np.unique(data.y)
        self.is_fitted = True  # the selection scores the net between epochs
        self._train(data.X, data.y, data.weights, selection)

    def scores_beside_embeddings(self, X: Rows) -> np.ndarray:
        """Return both from one pass."""
        proba, embeddings = self._forward(self.preprocessing.transform(X), embed=True)
        return np.hstack([self._among_seen(proba), embeddings])

    def portable(self) -> Estimator:
        """Put steps before the net that give it a frame or an array as skal does."""
        has_all_outputs = self._outputs is not None and len(self._outputs) == len(
            self.classes
        )
        if self._matrix_kind is None or not has_all_outputs:
            raise ValueError(
                "A net can be exported only if it reads an array or a frame as one matrix, "
                "and each of its outputs is a class that has labels. Use estimator_ and "
                "decision_.class_factors."
            )
        steps, net, _ = split_pipeline(super().portable())
        if self._columns is not None:
            steps.append(FunctionTransformer(itemgetter(self._columns)))
        weight = next(net.module_.parameters()).detach().cpu().numpy()
        dtype = weight.dtype if self._matrix_kind == "f" else None
        cast = FunctionTransformer(np.asarray, kw_args={"dtype": dtype})
        return make_pipeline(*steps, cast.set_output(transform="default"), net)

    def _start_from(self, previous: ClassifierAdapter, data: Dataset) -> None:
        if np.array_equal(previous.known_classes, self.known_classes):
            self._start = previous.classifier.module_.state_dict()

    def _fit(self, X: Rows, y: np.ndarray, weights: np.ndarray | None) -> None:
        # skorch does not shuffle by default, and a pool may be sorted by class.
        order = np.random.default_rng(self.seed).permutation(len(y))
        self._initialize(X)
        self._seen = np.unique(y)
        weights = None if weights is None else weights[order]
        self._train(take_rows(X, order), y[order], weights)
        # Gradients and moments are three times the weights, in each of many references.
        if isinstance(optimizer := self.classifier.optimizer_, _RESTARTABLE):
            optimizer.zero_grad()
            optimizer.state.clear()

    @property
    def _updates_with_weights(self) -> bool:
        return self.takes_weights

    def _update(self, X: Rows, y: np.ndarray, weights: np.ndarray | None) -> None:
        if not self.classifier.initialized_:
            self._initialize(X)
        self.seed += 1
        self._seen = self.known_classes
        self._train(in_column_order(X, self._columns), y, weights, epochs=1)

    def _predict(self, X: Rows) -> np.ndarray:
        proba = self._proba(X)
        if isinstance(self.classifier, NeuralNetBinaryClassifier):
            return self.classes[(proba[:, 1] > self.classifier.threshold).astype(np.intp)]
        return self.classes[proba.argmax(axis=1)]

    def _proba(self, X: Rows) -> np.ndarray:
        return self._among_seen(self._forward(X, embed=False)[0])

    def _embed(self, X: Rows) -> np.ndarray:
        return self._forward(X, embed=True)[1]

    def _initialize(self, X: Rows) -> None:
        net, self._columns = self.classifier, column_names(X)
        if _has_default_split(net) and not _has_callback_on_valid(net):
            net.train_split = None  # every label was paid for, so all of them train
        with seeded(self.seed, net.device):
            net.initialize()
            for _, callback in net.callbacks_:  # early, as the net is run before it trains
                if isinstance(callback, InputShapeSetter):
                    callback.on_train_begin(net, as_input(net, X), None)
        make_pickles_portable(net)
        self._load_start()

    def _load_start(self) -> None:
        if self._start is not None:
            self.classifier.module_.load_state_dict(self._start)
            self._start = None

    def _train(
        self,
        X: Rows,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        selection: Selection | None = None,
        **fit_params: Any,
    ) -> None:
        net = self.classifier
        if self._outputs is None:
            self._outputs = self._assign_outputs(self._probe(X))
            if isinstance(sample := as_input(net, spread_rows(X, 2)), np.ndarray):
                self._matrix_kind = sample.dtype.kind
        is_binary = isinstance(net, NeuralNetBinaryClassifier)
        targets = np.searchsorted(self._outputs, y)
        targets = targets.astype(np.float32 if is_binary else np.int64)
        if selection is not None:
            n_selected = math.ceil(selection.fraction * len(y)) * net.max_epochs
            selection.begin(n_selected, torch, net.device)
        with seeded(self.seed, net.device), config_context(enable_metadata_routing=False):
            train(net, X, targets, weights, selection, **fit_params)

    def _probe(self, X: Rows) -> int:
        """Return the number of classes that the net can tell apart."""
        if self.classifier.iterator_valid is not torch.utils.data.DataLoader:
            self._check_order(spread_rows(X, _ORDER_TRIAL_ROWS))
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

    def _check_order(self, sample: Rows) -> None:
        """Refuse a loader under which rows get each other's scores, or none."""
        singles = [take_rows(sample, np.array([row])) for row in range(count_rows(sample))]
        together, *parts = (self._forward(X, embed=False)[0] for X in (sample, *singles))
        alone = np.concatenate(parts)
        if not len(together) == len(alone) == len(singles) or (
            np.allclose(np.sort(together, axis=0), np.sort(alone, axis=0))
            and not np.allclose(together, alone)
        ):
            raise InvalidParameterError(
                "The net's iterator_valid shuffles or drops rows, so that scores could not "
                "be matched to them. Give it a loader that keeps all rows in order."
            )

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
        if np.isnan(proba).any():
            raise ValueError(
                "The net's output is NaN. Either X holds NaN or infinity, which an imputer "
                "before the net mends, or training diverged: scale X, or lower lr."
            )
        if len(self.classes) == proba.shape[1]:
            return proba
        outputs = np.arange(proba.shape[1]) if self._outputs is None else self._outputs
        proba = proba[:, np.searchsorted(outputs, self.classes)] + 1e-30
        return proba / proba.sum(axis=1, keepdims=True)

    def _batches(self, X: Rows) -> Iterator[Any]:
        return scoring_batches(self.classifier, in_column_order(X, self._columns))

    def _forward(self, X: Rows, *, embed: bool) -> tuple[np.ndarray, np.ndarray]:
        net, width = self.classifier, 0 if self._outputs is None else len(self._outputs)
        catcher = catching(net.module_, self.layer, width) if embed else None
        with seeded(self.seed, net.device):
            return forward(net, self._batches(X), catcher)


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
