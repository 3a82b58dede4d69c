"""Bring a campaign and its project into step.

Nothing is remembered between calls but the log and the pending rows: each call compares
those with the project's tasks, so one that broke off needs no repair.
"""

import reprlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skal.campaign.assignments import Assignments
from skal.campaign.journal import Journal
from skal.campaign.label_studio.layout import (
    CONTROL,
    check_fields,
    choice_text,
    make_config,
    task_data,
    with_classes,
)
from skal.campaign.label_studio.server import Server
from skal.campaign.marks import MARK_FIELD, hand_out, read_mark
from skal.campaign.shown import as_plain_text
from skal.campaign.store import ANYONE
from skal.campaign.tally import Entry
from skal.campaign.typed import is_unsure, match_class
from skal.data import Rows


@dataclass(frozen=True)
class Synced:
    """What one call of `Campaign.sync_label_studio` did.

    Attributes
    ----------
    project_id : int
        The project, which people find under ``/projects/<project_id>`` on the server.
    labels : dict
        The rows whose label is new or changed, with their labels.
    sent : ndarray
        The rows that became new tasks.
    n_waiting : int
        The rows that await an answer there. With 0, the budget or the pool has ended.

    Examples
    --------
    >>> synced = campaign.sync_label_studio(client, 50)  # doctest: +SKIP
    >>> len(synced.labels), len(synced.sent), synced.n_waiting  # doctest: +SKIP
    (12, 12, 50)
    """

    project_id: int
    labels: dict[Any, Any]
    sent: np.ndarray
    n_waiting: int


def sync(
    client: Any,
    assignments: Assignments,
    ask: Callable[[int], None],
    show: Rows,
    title: str,
) -> Synced:
    """Take in answers, let `ask` add to the waiting rows, and send those not there."""
    journal, server = assignments.journal, Server(client)
    with journal.store.turn():
        project = _open_project(server, journal, show, title)
        answers, open_keys = _read_tasks(server, project.id, journal)
        labels = journal.record(answers)
        _offer_classes(server, project, journal)

        ask(len(assignments.pending(ANYONE)))
        waiting = assignments.pending(ANYONE)
        with journal.current():
            rows = waiting[~np.isin(waiting, journal.keys.present(open_keys))]
        if len(rows):
            _send(server, project, journal, rows, show)
    return Synced(project.id, labels, journal.ids.values[rows], len(waiting))


def _open_project(server: Server, journal: Journal, show: Rows, title: str) -> Any:
    with journal.current():
        mark = f"skal-{journal.store.header().token}"
    if (project := server.find_project(mark)) is not None:
        return project
    if len(classes := journal.classes().classes.tolist()) < 2:
        raise ValueError(
            f"Label Studio offers a list of classes, and this campaign knows {classes}. "
            "Declare them with the learner's classes=, or call add_class."
        )
    config = make_config(mark, list(task_data(show, np.arange(1))[0]), classes)
    return server.make_project(title, mark, config)


def _offer_classes(server: Server, project: Any, journal: Journal) -> None:
    with journal.current() as tally:
        classes, retired = journal.classes().classes.tolist(), list(tally.retired)
    if (
        config := with_classes(project.label_config, classes, retired)
    ) != project.label_config:
        server.set_config(project.id, config)


def _read_tasks(
    server: Server, project: int, journal: Journal
) -> tuple[list[Entry], set[int]]:
    """Return the project's answers, oldest first, and the rows of unanswered tasks."""
    tasks, emails = server.tasks(project), server.emails()
    with journal.current():
        handouts, spellings = journal.store.handouts(), journal.spellings()
    offered = {choice_text(name): label for name, label in spellings.items()}
    answers: list[tuple[str, int, Entry]] = []
    open_keys, strangers, unknown = set(), [], set()
    for task in tasks:
        token, key = read_mark(task.data.get(MARK_FIELD)) or ("", -1)
        if token not in handouts:
            strangers.append(task.id)
            continue
        n_before = len(answers)
        for annotation in task.annotations or []:
            choice = _choice_in(annotation)
            label = None if choice is None else match_class(choice, offered)
            if label is None and choice is not None and not is_unsure(choice):
                unknown.add(choice)
                continue
            answer = Entry(
                "unsure" if label is None else "answer",
                key,
                label,
                by=_author_of(annotation, emails),
                source="label studio",
                handout=handouts[token].number,
                annotation=annotation["id"],
            )
            answers.append((annotation["updated_at"], annotation["id"], answer))
        if len(answers) == n_before:
            open_keys.add(key)
    _warn_of_unread(strangers, unknown)
    return [answer for *_, answer in sorted(answers)], open_keys


def _choice_in(annotation: dict[str, Any]) -> str | None:
    """Return the class that was chosen; None for a skip, which may hold a draft."""
    for result in [] if annotation["was_cancelled"] else annotation["result"] or []:
        if result.get("from_name") == CONTROL and result["value"].get("choices"):
            return ", ".join(map(str, result["value"]["choices"]))
    return None


def _author_of(annotation: dict[str, Any], emails: dict[int, str]) -> str | None:
    user = annotation["completed_by"]
    return None if user is None else emails.get(user) or f"user {user}"


def _warn_of_unread(strangers: list[int], unknown: set[str]) -> None:
    if strangers:
        warnings.warn(
            f"This campaign did not send the tasks {reprlib.repr(strangers)}, so it "
            "passes them over.",
            stacklevel=5,
        )
    if unknown:
        warnings.warn(
            f"Answers in Label Studio name {sorted(unknown)}, which are no known classes. "
            "The next call takes them in, after add_class or a correction there.",
            stacklevel=5,
        )


def _send(
    server: Server, project: Any, journal: Journal, rows: np.ndarray, show: Rows
) -> None:
    tasks = task_data(show, rows)
    check_fields(project.label_config, list(tasks[0]))
    names, marks = journal.ids.values[rows].tolist(), hand_out(journal, rows, None)
    for task, name, mark in zip(tasks, names, marks, strict=True):
        task |= {"row": as_plain_text(name), MARK_FIELD: mark}
    server.add_tasks(project.id, tasks)
