"""Compare ways to spend a budget, and plot the results."""

from skal.evaluation.comparison import Comparison
from skal.evaluation.plots import ComparisonDisplay
from skal.evaluation.protocol import compare

__all__ = ["Comparison", "ComparisonDisplay", "compare"]
