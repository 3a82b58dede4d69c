"""Every private name of scikit-learn that skal relies on."""

from typing import Any

from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    InvalidParameterError,
    RealNotInt,
    StrOptions,
)
from sklearn.utils._param_validation import (
    validate_parameter_constraints as check_constraints,
)
from sklearn.utils.validation import _num_samples as num_samples

__all__ = [
    "HasMethods",
    "Interval",
    "InvalidParameterError",
    "RealNotInt",
    "StrOptions",
    "check_constraints",
    "check_parameters",
    "num_samples",
    "safe_indexing",
]


def check_parameters(estimator: Any) -> None:
    """Check an estimator, and those nested in it, against their declared constraints."""
    for part in (estimator, *estimator.get_params(deep=True).values()):
        if hasattr(type(part), "_parameter_constraints"):
            part._validate_params()
