"""Open a campaign's file, unless its labels would land on the wrong rows of the pool."""

import json
import os
import warnings
from typing import Any

import numpy as np

from skal.campaign.fingerprint import fingerprint
from skal.campaign.ids import RowIds
from skal.campaign.journal import Journal
from skal.campaign.outline import describe_change, hash_rows, outline
from skal.campaign.store import Header
from skal.campaign.telling import read_y
from skal.data import Labels, take_rows
from skal.data.containers import spread_positions

_N_WITNESSES = 100
#: One or two rows may have been swapped as a correction.
_MIN_MOVED = 3


def open_journal(
    path: str | os.PathLike[str] | None, ids: RowIds, declared: Labels, y: Any
) -> Journal:
    """Make or migrate the file, check the pool and store `y`: all of that, or none."""
    # Before the file is locked, as this reads the whole pool.
    own = None if path is None or ids.are_given else fingerprint(ids.X, ids.n_rows)
    journal = Journal(path, ids, declared)
    try:
        with journal.store.transaction():
            journal.store.upgrade()
            if path is not None:
                _check_pool(journal, own)
            _warn_of_blank_class(journal.classes())
            if y is not None:
                journal.record(read_y(journal, y))
    except BaseException:
        journal.store.close()
        raise
    return journal


def _check_pool(journal: Journal, own: str | None) -> None:
    """Compare the pool, and its `own` fingerprint, with the file's; then note it there."""
    ids, store = journal.ids, journal.store
    header = store.header()
    if header.has_ids and not ids.are_given:
        raise ValueError(
            f"{store.name} knows its rows by id. Pass ids= whenever you open it."
        )
    if header.has_ids:
        _check_ids_follow_rows(ids, header, store.name)
        _warn_of_strange_ids(journal)
    elif header.fingerprint is not None:
        _check_unchanged(ids, own, header, store.name)

    if ids.are_given:
        if not header.has_ids:  # sheets that are still out hold these positions
            store.add_ids(ids.texts(np.arange(header.n_rows)))
        store.set_header(header._replace(has_ids=True, outline=_witnesses(ids)))
    elif header.n_rows < ids.n_rows or header.outline is None:
        store.set_header(
            header._replace(n_rows=ids.n_rows, fingerprint=own, outline=outline(ids.X))
        )


def _check_unchanged(ids: RowIds, own: str | None, header: Header, name: str) -> None:
    if (header.n_rows, header.fingerprint) == (ids.n_rows, own):
        return
    if header.n_rows > ids.n_rows:
        cause = f"{name} is for a pool of {header.n_rows} rows; X has {ids.n_rows}"
    elif header.fingerprint != fingerprint(ids.X, header.n_rows):
        change = describe_change(header.outline, ids.X, header.n_rows)
        cause = f"The pool of {name} was changed or reordered{change and ': '}{change}"
    else:
        return
    raise ValueError(
        f"{cause}. The file knows its rows by position, so labels could land on the wrong "
        "ones. Open it once with its unchanged pool and ids=; from then on, the pool may "
        "change freely."
    )


def _witnesses(ids: RowIds) -> str:
    """Return, as JSON, the checksums of a few rows by their id."""
    rows = spread_positions(ids.n_rows, _N_WITNESSES)
    hashes, columns = hash_rows(take_rows(ids.X, rows))
    by_id = dict(zip(ids.texts(rows), hashes.tolist(), strict=True))
    return json.dumps({"columns": list(columns), "witnesses": by_id})


def _check_ids_follow_rows(ids: RowIds, header: Header, name: str) -> None:
    """Refuse the default index of a new export, which stays put while the rows move."""
    if not ids.are_integers:
        return
    stored = json.loads(header.outline or "")
    rows = ids.find(list(stored["witnesses"]))
    old = np.array(list(stored["witnesses"].values()), dtype=np.uint64)[rows >= 0]
    if len(rows := rows[rows >= 0]) < _MIN_MOVED:
        return
    changed = old[hash_rows(take_rows(ids.X, rows), stored["columns"])[0] != old]
    if len(changed) < _MIN_MOVED:
        return
    hashes, counts = np.unique(hash_rows(ids.X, stored["columns"])[0], return_counts=True)
    n_moved = np.isin(changed, hashes[counts == 1]).sum()
    # Ids with gaps may be a filtered index, or real ones whose edited rows match by chance.
    is_default_index = (np.diff(ids.values) == 1).all()
    if n_moved >= _MIN_MOVED and (is_default_index or 2 * n_moved > len(changed)):
        raise ValueError(
            f"Rows of {name} have turned up under other ids, so their labels would land "
            "on the wrong rows. A default index only counts the rows of one export: "
            "give each row the id that it had before."
        )
    if is_default_index and ids.values[0] == 0 and len(changed) == len(old):
        warnings.warn(
            f"All rows that {name} remembers have changed, and the ids only count the "
            "rows, so skal cannot tell whether they moved. If this export has another "
            "order, its labels are on the wrong rows: give each row the id that it had.",
            stacklevel=5,
        )


def _warn_of_strange_ids(journal: Journal) -> None:
    with journal.current() as tally:
        if tally.labels and not len(journal.keys.present(tally.labels)):
            example = journal.keys.names([next(iter(tally.labels))])[0]
            warnings.warn(
                f"None of the {len(tally.labels)} labelled rows, such as {example!r}, is "
                "in this pool. Are these the same ids? The labels stay in the file.",
                stacklevel=5,
            )


def _warn_of_blank_class(known: Labels) -> None:
    """Point to the labels that format 1 took from blank text in `y`."""
    for label in known.classes.tolist():
        if isinstance(label, str) and not label.strip():
            warnings.warn(
                "The file holds blank text as a label. If those rows have no label, "
                f"call remove_class({label!r}).",
                stacklevel=4,
            )
