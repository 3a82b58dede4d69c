"""Bring a campaign and its project into step.

Nothing is remembered between calls but the log and the pending rows: each call compares
those with the project's tasks, so one that broke off needs no repair.
"""

import reprlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skal.campaign.assignments import Assignments
from skal.campaign.display import as_plain_text
from skal.campaign.exchange.answers import MARK_FIELD, hand_out, is_unsure, read_mark
from skal.campaign.exchange.label_studio.choices import CONTROL, Choices
from skal.campaign.exchange.label_studio.layout import (
    NOTE_FIELD,
    ROW_FIELD,
    make_config,
    page_fields,
    task_data,
)
from skal.campaign.exchange.label_studio.server import Server
from skal.campaign.storage.journal import Journal
from skal.campaign.storage.store import ANYONE
from skal.campaign.storage.tally import Entry
from skal.data import Rows

_CLOSED = "closed: needs no answer"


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


class _Task(NamedTuple):
    """A task that this campaign sent, with the row and the handout that its mark names."""

    task: Any
    key: int
    handout: int


def sync(
    client: Any,
    assignments: Assignments,
    ask: Callable[[int], None],
    show: Rows,
    title: str,
    declared: Any,
) -> Synced:
    """Take in answers, let `ask` add to the waiting rows, and send those not there."""
    journal, server = assignments.journal, Server(client)
    with journal.store.turn():
        names, classes = _class_names(journal, declared)
        project = _open_project(server, journal, show, title, classes)
        choices = Choices(project.label_config, names)
        tasks = _own_tasks(server.tasks(project.id), journal)
        answers, open_keys = _read_tasks(tasks, choices, server.emails())
        labels = journal.record(answers)
        config = choices.offer(classes)
        if config != project.label_config:
            server.set_config(project.id, config)

        ask(len(assignments.pending(ANYONE)))
        _open_and_close(server, project, journal, tasks)
        waiting = assignments.pending(ANYONE)
        with journal.current():
            rows = waiting[~np.isin(waiting, journal.keys.present(open_keys))]
        if len(rows):
            _send(server, project, journal, rows, show)
    return Synced(project.id, labels, journal.ids.values[rows], len(waiting))


def _class_names(journal: Journal, declared: Any) -> tuple[dict[Any, Any], list[Any]]:
    """Return the class for each name, and the classes as they were declared or added."""
    with journal.current() as tally:
        names = {name: tally.resolve(name) for name in journal.spellings()}
        added = [entry.label for entry in tally.entries if entry.action == "add_class"]
    in_order = [*(() if declared is None else declared), *added, *names]
    classes = dict.fromkeys(map(names.get, in_order))
    return names, [label for label in classes if label is not None]


def _open_project(
    server: Server, journal: Journal, show: Rows, title: str, classes: list[Any]
) -> Any:
    with journal.current():
        mark = f"skal-{journal.store.header().token}"
    if (project := server.find_project(mark)) is not None:
        return project
    if len(classes) < 2:
        raise ValueError(
            f"Label Studio offers a list of classes, and this campaign knows {classes}. "
            "Declare them with the learner's classes=, or call add_class."
        )
    config = make_config(mark, page_fields(show), len(classes))
    return server.make_project(title, mark, Choices(config, {}).offer(classes))


def _own_tasks(tasks: list[Any], journal: Journal) -> list[_Task]:
    with journal.current():
        handouts = journal.store.handouts()
    own, strangers = [], []
    for task in tasks:
        token, key = read_mark(task.data.get(MARK_FIELD)) or ("", -1)
        if token in handouts:
            own.append(_Task(task, key, handouts[token].number))
        else:
            strangers.append(task.id)
    if strangers:
        warnings.warn(
            f"This campaign did not send the tasks {reprlib.repr(strangers)}, so it "
            "passes them over.",
            stacklevel=4,
        )
    return own


def _read_tasks(
    tasks: list[_Task], choices: Choices, emails: dict[int, str]
) -> tuple[list[Entry], set[int]]:
    """Return the project's answers, oldest first, and the rows of unanswered tasks."""
    answers: list[tuple[str, int, Entry]] = []
    open_keys, unknown = set(), set()
    for task, key, handout in tasks:
        n_before = len(answers)
        for annotation in task.annotations or []:
            choice = _choice_in(annotation)
            label = None if choice is None else choices.name_of(choice)
            if label is None and choice is not None and not is_unsure(choice):
                unknown.add(choice)
                continue
            answer = Entry(
                "unsure" if label is None else "answer",
                key,
                label,
                by=_author_of(annotation, emails),
                source="label studio",
                handout=handout,
                annotation=annotation["id"],
            )
            answers.append((annotation["updated_at"], annotation["id"], answer))
        if len(answers) == n_before:
            open_keys.add(key)
    if unknown:
        warnings.warn(
            f"Answers in Label Studio name {sorted(unknown)}, which are no known classes. "
            "The next call takes them in, after add_class or a correction there.",
            stacklevel=4,
        )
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


def _open_and_close(
    server: Server, project: Any, journal: Journal, tasks: list[_Task]
) -> None:
    """Keep an unanswered task in people's queue just while its row needs an answer.

    None is deleted, since somebody may be at work on it.
    """
    with journal.current() as tally:
        pending, labelled = journal.store.assignments("pending"), set(tally.labels)
    waiting = {key for key, person in pending if person == ANYONE}
    for task, key, _ in tasks:
        skips = [annotation["was_cancelled"] for annotation in task.annotations or []]
        # What one person skipped, another may still know.
        is_needed = key not in labelled if skips else key in waiting
        if all(skips) and is_needed != (task.overlap > 0):
            data = task.data | {NOTE_FIELD: "" if is_needed else _CLOSED}
            server.update_task(task.id, data, project.maximum_annotations * is_needed)


def _send(
    server: Server, project: Any, journal: Journal, rows: np.ndarray, show: Rows
) -> None:
    tasks = task_data(show, rows, project.label_config)
    names, marks = journal.ids.values[rows].tolist(), hand_out(journal, rows, None)
    server.add_tasks(
        project.id,
        [
            {NOTE_FIELD: "", ROW_FIELD: as_plain_text(name), **task, MARK_FIELD: mark}
            for task, name, mark in zip(tasks, names, marks, strict=True)
        ],
    )
