"""What the tests of campaigns share: a small pool with ids, and people who fill sheets."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from skal import ActiveLearner, Campaign
from tests.helpers import make_table

_X, _CODES = make_table(60)
FRAME = pd.DataFrame(_X, [f"r{row}" for row in range(60)]).add_prefix("x")
TRUTH = pd.Series(np.array(["no", "yes"])[_CODES], FRAME.index)
DATA = Path(__file__).parents[1] / "data"


def start(pool=FRAME, y=None, *, ids="index", path=None, **settings):
    defaults = {"strategy": "random", "budget": 1.0, "classes": ["maybe", "no", "yes"]}
    learner = ActiveLearner(LogisticRegression(), random_state=0, **defaults | settings)
    ids = pool.index if isinstance(ids, str) else ids
    return Campaign(learner, pool, y, ids=ids, path=path)


def filled(campaign, folder, answers, by=None):
    """Write a sheet and fill it in: with one label for all rows, or with some by row."""
    path = Path(tempfile.mkdtemp(dir=folder), "sheet.csv")
    campaign.write_sheet(path, by=by)
    sheet = pd.read_csv(path)
    labels = answers if isinstance(answers, str) else sheet.iloc[:, 0].map(answers)
    sheet.assign(label=labels).to_csv(path, index=False)
    return path


def vote(campaign, folder, by, **answers):
    campaign.assign(list(answers), by)
    return campaign.read_sheet(filled(campaign, folder, answers, by))
