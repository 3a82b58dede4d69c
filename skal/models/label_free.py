"""Which transformers are known to ignore the labels."""

from collections.abc import Iterator

from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline

from skal.data import Estimator

# Tags do not tell: SelectKBest claims to need no y. Nor does a fit without y, since a
# step may use the labels whenever it gets them. So this is a list.
_MODULES = (
    "sklearn.cluster.",
    "sklearn.decomposition.",
    "sklearn.feature_extraction.",
    "sklearn.impute.",
    "sklearn.kernel_approximation",
    "sklearn.manifold.",
    "sklearn.random_projection",
)
_CLASSES = {
    "BernoulliRBM",
    "Binarizer",
    "FunctionTransformer",
    "KBinsDiscretizer",
    "MaxAbsScaler",
    "MinMaxScaler",
    "Normalizer",
    "OneHotEncoder",
    "OrdinalEncoder",
    "PolynomialFeatures",
    "PowerTransformer",
    "QuantileTransformer",
    "RandomTreesEmbedding",
    "RobustScaler",
    "SplineTransformer",
    "StandardScaler",
    "VarianceThreshold",
}


def is_label_free(step: Estimator) -> bool:
    """Tell whether every part of a step is known to ignore `y`, or says so itself."""
    return all(map(_is_known, leaves(step)))


def leaves(step: Estimator) -> Iterator[Estimator]:
    """Yield the transformers inside scikit-learn's composites, or the step itself."""
    if type(step) is Pipeline:
        parts = [part for _, part in step.steps]
    elif type(step) is FeatureUnion:
        parts = [part for _, part in step.transformer_list]
    elif type(step) is ColumnTransformer:
        parts = [step.remainder, *(part for _, part, _ in step.transformers)]
    else:
        yield step
        return
    for part in parts:
        if not (part is None or isinstance(part, str)):  # "drop" or "passthrough"
            yield from leaves(part)


def _is_known(step: Estimator) -> bool:
    if isinstance(step, FrozenEstimator):
        return True
    if (declared := getattr(step, "label_free", None)) is not None:
        return declared is True
    module, name = type(step).__module__, type(step).__name__
    return module.startswith(_MODULES) or (
        module.startswith("sklearn.") and name in _CLASSES
    )
