"""An oracle that asks at the terminal."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from skal.campaign.display import rows_as_frame
from skal.campaign.exchange.answers import match_class
from skal.data import as_rows


class TerminalOracle:
    """Show each row and read its label from the keyboard, for a first try.

    Ctrl-C ends the fit, and the learner keeps the answers so far in
    `labeled_indices_` and `labels_`.

    Parameters
    ----------
    show : data frame, array or list
        What to show for each row of the pool: X itself, or a readable form of it.
    classes : list
        The answers to accept, in any letter case.

    See Also
    --------
    Campaign : Keeps the answers in a file, for work over days.

    Examples
    --------
    >>> from skal import ActiveLearner, TerminalOracle
    >>> X = [[36.6], [39.5], [36.9], [40.1]]
    >>> oracle = TerminalOracle(X, ["well", "ill"])
    >>> ActiveLearner(budget=4).fit(X, oracle=oracle)  # doctest: +SKIP
    """

    def __init__(self, show: Any, classes: Any) -> None:
        self.show = as_rows(show)
        self.classes = np.asarray(classes).tolist()

    def __call__(self, rows: np.ndarray) -> Iterator[Any]:
        """Yield a label for each row."""
        table, spellings = rows_as_frame(self.show, rows), {c: c for c in self.classes}
        for place, row in enumerate(rows):
            print(f"\nRow {row}")
            for name, value in table.iloc[place].items():
                print(_printable(f"  {name}: {value}"))
            prompt = _printable(f"Label ({' / '.join(map(str, self.classes))}): ")
            while (label := match_class(input(prompt), spellings)) is None:
                print("That is none of the classes.")
            yield label


def _printable(text: str) -> str:
    """Spell out control characters, so that the data cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
