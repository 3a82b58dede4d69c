"""Strategies: from what is known about the pool to the rows to label next."""

from skal.strategies.auto import Auto
from skal.strategies.badge import BADGE
from skal.strategies.bald import BALD
from skal.strategies.base import Random, ScoreStrategy, Strategy
from skal.strategies.coreset import Coreset
from skal.strategies.direct import DIRECT
from skal.strategies.herding import MaxHerding, UHerding
from skal.strategies.minority import MinoritySeeking
from skal.strategies.pool import Pool
from skal.strategies.skactiveml import ScikitActiveML
from skal.strategies.typiclust import TypiClust
from skal.strategies.uncertainty import Entropy, LeastConfidence, Margin

#: The class behind each string that `strategy` accepts.
STRATEGIES: dict[str, type[Strategy]] = {
    "auto": Auto,
    "random": Random,
    "margin": Margin,
    "least_confidence": LeastConfidence,
    "entropy": Entropy,
    "coreset": Coreset,
    "badge": BADGE,
    "bald": BALD,
    "typiclust": TypiClust,
    "minority": MinoritySeeking,
    "direct": DIRECT,
    "maxherding": MaxHerding,
    "uherding": UHerding,
}

__all__ = [
    "BADGE",
    "BALD",
    "DIRECT",
    "STRATEGIES",
    "Auto",
    "Coreset",
    "Entropy",
    "LeastConfidence",
    "Margin",
    "MaxHerding",
    "MinoritySeeking",
    "Pool",
    "Random",
    "ScikitActiveML",
    "ScoreStrategy",
    "Strategy",
    "TypiClust",
    "UHerding",
]
