"""The model for `estimator=None`, made of scikit-learn's, NumPy's and pandas' parts only.

It holds no code of skal's, so that it loads where skal is not installed.
"""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    SplineTransformer,
    StandardScaler,
)

from skal.data import Estimator, Rows
from skal.data.containers import as_matrix, is_frame, is_lazy, spread_rows
from skal.models.column_kinds import (
    INSPECTED_ROWS,
    ISO_DATES,
    MAX_CATEGORIES,
    are_images,
    column_kind,
)
from skal.models.label_free import leaves

#: Beside such numbers, as times and ids are, the solver stops early and gives no warning.
_HUGE = 1e6
#: The length in seconds of a year, a week and a day, and the pieces that each is cut into.
_CYCLES = {31_556_952: 6, 604_800: 7, 86_400: 6}
#: TF-IDF rows have length 1, on which the usual penalty lets a model learn too little.
_TEXT_C = 20


def default_estimator(X: Rows = None) -> Estimator:
    """Return a logistic regression, behind whatever encoding X needs."""
    plain = LogisticRegression(max_iter=1000)
    if X is None or isinstance(X, dict):
        return plain
    if is_frame(X):
        _refuse_infinities(X)
        if (encoder := frame_encoder(X)) is None and _has_huge_numbers(X):
            encoder = _keep_plain_output(StandardScaler())
        return plain if encoder is None else make_pipeline(encoder, plain)
    if not is_lazy(X) and len(getattr(X, "shape", ())) == 2:
        return plain
    sample = spread_rows(X, INSPECTED_ROWS if not is_lazy(X) else 1)
    values = [sample[0]] if is_lazy(X) else list(sample)
    if are_images(values):
        raise ValueError(
            "X looks like images, which need a pretrained encoder. With skal's `encoders` "
            "extra, pass estimator=make_pipeline(ImageEncoder(), LogisticRegression()); "
            "ImageEncoder is in skal.encoders."
        )
    if any(isinstance(value, str) for value in values):
        column = [_cast("object"), FunctionTransformer(np.expand_dims, kw_args={"axis": 1})]
        steps = map(_keep_plain_output, [*column, *_encode_text()])
        return make_pipeline(*steps, plain.set_params(C=_TEXT_C))
    return plain


def _refuse_infinities(X: Rows) -> None:
    """Name the columns, which scikit-learn's own error does not."""
    columns = nw.from_native(X, eager_only=True).iter_columns()
    floats = (column for column in columns if column.dtype.is_float())
    if names := [column.name for column in floats if np.isinf(column.to_numpy()).any()]:
        raise ValueError(
            f"The columns {names} hold infinite values. Replace those with NaN, which "
            "counts as a gap, or with a number."
        )


def _has_huge_numbers(X: Rows) -> bool:
    return bool(np.abs(as_matrix(spread_rows(X, INSPECTED_ROWS))).max() > _HUGE)


def frame_encoder(X: Rows) -> Estimator:
    """Return a transformer for each kind of column; None for numbers without gaps."""
    frame = nw.from_native(X, eager_only=True)
    columns = list(frame.iter_columns())
    is_plain = (c.dtype.is_numeric() or c.dtype == nw.Boolean for c in columns)
    if all(is_plain) and not any(pd.isna(column.to_numpy()).any() for column in columns):
        return None
    # scikit-learn 1.6 finds the columns of other frames by position only.
    has_names = frame.implementation.is_pandas() and all(
        isinstance(name, str) for name in frame.columns
    )
    keys: dict[str, list[Any]] = {}
    for place, column in enumerate(columns):
        keys.setdefault(column_kind(column), []).append(column.name if has_names else place)

    shared = {
        "numbers": _encode_numbers,
        "categories": lambda: [*_as_strings(), _cast("str"), _one_hot()],
        "durations": lambda: [*_as_seconds("timedelta64[s]"), StandardScaler()],
    }
    by_column = {
        "untyped_numbers": lambda: [*_as_numbers(), *_encode_numbers()],
        # As floats, or 1 would turn into "1.0" beside a gap.
        "codes": lambda: [*_as_numbers(), _one_hot()],
        "date": _encode_date,
        "text": _encode_text,
    }
    parts = [
        (kind, make_pipeline(*encode()), keys[kind])
        for kind, encode in shared.items()
        if kind in keys
    ]
    for kind, encode in by_column.items():
        parts += [
            (f"{kind}{i}", make_pipeline(*encode()), [key])
            for i, key in enumerate(keys.get(kind, []))
        ]
    encoder = ColumnTransformer([], sparse_threshold=float("text" in keys))
    encoder.set_output(transform="default").set_params(transformers=parts)
    return _keep_plain_output(encoder)


def _keep_plain_output(step: Estimator) -> Estimator:
    """Make the parts pass arrays and sparse matrices, whatever the global setting."""
    for leaf in leaves(step):
        if hasattr(leaf, "set_output"):
            leaf.set_output(transform="default")
    return step


def _one_hot() -> Estimator:
    return OneHotEncoder(handle_unknown="ignore", max_categories=MAX_CATEGORIES)


def _encode_numbers() -> list[Estimator]:
    fill = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    return [fill, StandardScaler()]


def _encode_text() -> list[Estimator]:
    return [
        *_as_strings(),
        FunctionTransformer(np.ravel),
        _cast("T"),
        TfidfVectorizer(sublinear_tf=True, token_pattern=r"\w+"),
    ]


def _encode_date() -> list[Estimator]:
    """Return steps that give the time, and the place in the year, the week and the day."""
    cycles = [
        SplineTransformer(
            degree=1, knots=np.linspace(0, length, n + 1)[:, None], extrapolation="periodic"
        )
        for length, n in _CYCLES.items()
    ]
    return [
        _cast(None),
        FunctionTransformer(np.ravel),
        FunctionTransformer(pd.to_datetime, kw_args=dict(ISO_DATES)),
        _cast("datetime64[s]"),
        FunctionTransformer(np.expand_dims, kw_args={"axis": 1}),
        *_as_seconds("datetime64[s]"),
        make_union(StandardScaler(), *cycles).set_output(transform="default"),
    ]


def _as_seconds(dtype: str) -> list[Estimator]:
    not_a_time = float(np.iinfo(np.int64).min)
    fill = SimpleImputer(
        missing_values=not_a_time, strategy="median", keep_empty_features=True
    )
    return [_cast(dtype), _cast("float64"), fill]


def _as_numbers() -> list[Estimator]:
    """Return steps that read one column of any type as floats; what is none is a gap."""
    return [
        _cast("object"),
        FunctionTransformer(np.ravel),
        FunctionTransformer(pd.to_numeric, kw_args={"errors": "coerce"}),
        _cast("float64"),
        FunctionTransformer(np.expand_dims, kw_args={"axis": 1}),
    ]


def _as_strings() -> list[Estimator]:
    """Return steps that make None, NaN and NA one value, whatever else is in the batch."""
    return [_cast("object"), FunctionTransformer(pd.DataFrame, kw_args={"dtype": "string"})]


def _cast(dtype: Any) -> Estimator:
    return FunctionTransformer(np.asarray, kw_args={"dtype": dtype})
