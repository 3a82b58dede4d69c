"""Open a campaign's file, unless its labels would land on the wrong rows of the pool."""

import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from skal.campaign.ids import RowIds
from skal.campaign.storage.checksums import describe_change, fingerprint, outline
from skal.campaign.storage.id_check import IdCheck
from skal.campaign.storage.journal import Journal
from skal.campaign.storage.store import Header, Store
from skal.campaign.storage.tally import Entry
from skal.data import Labels, read_labels


def open_journal(
    path: str | os.PathLike[str] | None,
    ids: RowIds,
    declared: Labels,
    y: Any,
    trust_ids: bool,
    check: Callable[[Journal], None],
) -> Journal:
    """Make or migrate the file, check the pool, store `y` and `check`: all, or none."""
    # Before the file is locked, as these read the whole pool.
    own = fingerprint(ids.X, ids.n_rows) if path is not None and not ids.are_given else None
    id_check = IdCheck(ids) if path is not None and ids.are_given else None
    journal = Journal(path, ids, declared)
    try:
        with journal.store.transaction():
            journal.store.upgrade()
            if id_check is not None:
                id_check.run(journal.store, trust_ids)
                _take_ids(journal.store, ids)
                _warn_of_strange_ids(journal)
            elif own is not None:
                _check_positions(journal.store, ids, own)
            _warn_of_blank_class(journal.classes())
            if y is not None:
                journal.record(_read_y(journal, y))
            check(journal)
    except BaseException:
        journal.store.close()
        raise
    return journal


def _read_y(journal: Journal, y: Any) -> list[Entry]:
    """Return an entry for each label in `y`, within a writing transaction."""
    present, labels = read_labels(y, journal.ids.X)
    answers = zip(journal.keys.of(np.flatnonzero(present)), labels.tolist(), strict=True)
    return [Entry("answer", *answer, by="y", source="y") for answer in answers]


def _take_ids(store: Store, ids: RowIds) -> None:
    header = store.header()
    if not header.has_ids and header.fingerprint is not None:
        _check_unchanged(ids, None, header, store.name)
        store.add_ids(ids.texts(np.arange(header.n_rows)))  # old sheets hold positions
    store.set_header(header._replace(has_ids=True, outline=None))


def _check_positions(store: Store, ids: RowIds, own: str) -> None:
    """Compare the pool, and its `own` fingerprint, with the file's; then note it there."""
    header = store.header()
    if header.has_ids:
        raise ValueError(
            f"{store.name} knows its rows by id. Pass ids= whenever you open it."
        )
    if header.fingerprint is not None:
        _check_unchanged(ids, own, header, store.name)
    if header.n_rows < ids.n_rows or header.outline is None:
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
        "change."
    )


def _warn_of_strange_ids(journal: Journal) -> None:
    with journal.current() as tally:
        if tally.labels and not len(journal.keys.present(tally.labels)):
            example = journal.keys.names([next(iter(tally.labels))])[0]
            warnings.warn(
                f"None of the {len(tally.labels)} labelled rows, such as {example!r}, is "
                "in this pool. Are these the same ids? The labels stay in the file.",
                stacklevel=4,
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
