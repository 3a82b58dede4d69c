"""Strategies: from what is known about the pool to the rows to label next."""

from skal.strategies.badge import BADGE
from skal.strategies.base import Random, Strategy
from skal.strategies.coreset import Coreset
from skal.strategies.pool import Pool
from skal.strategies.typiclust import TypiClust
from skal.strategies.uncertainty import Entropy, LeastConfidence, Margin

#: The class behind each string that `strategy` accepts.
STRATEGIES: dict[str, type[Strategy]] = {
    "auto": Margin,
    "random": Random,
    "margin": Margin,
    "least_confidence": LeastConfidence,
    "entropy": Entropy,
    "coreset": Coreset,
    "badge": BADGE,
    "typiclust": TypiClust,
}

__all__ = [
    "BADGE",
    "STRATEGIES",
    "Coreset",
    "Entropy",
    "LeastConfidence",
    "Margin",
    "Pool",
    "Random",
    "Strategy",
    "TypiClust",
]
