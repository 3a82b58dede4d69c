"""The calls to Label Studio's SDK, with errors that hold no token."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.utils import gen_batches

_PAGE_SIZE = 100
_MAX_TITLE_LENGTH = 50
#: The SDK sends a request again after a time-out, though the first may have arrived.
_ONCE = {"max_retries": 0}
#: Longer than the words of a message, and shorter than the parts of a token.
_LIKE_A_TOKEN = re.compile(r"[\w-]{16,}")


class Server:
    """What skal needs of a `label_studio_sdk.LabelStudio` client."""

    def __init__(self, client: Any) -> None:
        if not all(hasattr(client, name) for name in ("projects", "tasks", "users")):
            raise TypeError(
                "client must be a label_studio_sdk.LabelStudio; got "
                f"{type(client).__name__}."
            )
        self.client = client

    def find_project(self, mark: str) -> Any:
        """Return the oldest project whose description or config has the mark, if any."""
        with _explained("list its projects"):
            projects = list(self.client.projects.list(page_size=_PAGE_SIZE))
        marked = [p for p in projects if mark in f"{p.description} {p.label_config}"]
        return min(marked, key=lambda project: project.id, default=None)

    def make_project(self, title: str, mark: str, config: str) -> Any:
        """Return a new project."""
        with _explained("make a project"):
            return self.client.projects.create(
                title=title[:_MAX_TITLE_LENGTH],
                description=f"The rows of a skal campaign, which finds them by {mark}.",
                label_config=config,
                request_options=_ONCE,
            )

    def set_config(self, project: int, config: str) -> None:
        """Replace a project's labelling config."""
        with _explained("update the classes"):
            self.client.projects.update(project, label_config=config)

    def tasks(self, project: int) -> list[Any]:
        """Return all tasks with their annotations; the SDK's pager follows the pages."""
        with _explained("list the tasks"):
            return list(
                self.client.tasks.list(project=project, fields="all", page_size=_PAGE_SIZE)
            )

    def add_tasks(self, project: int, tasks: list[dict[str, Any]]) -> None:
        """Send new tasks."""
        with _explained("take the new tasks"):
            for span in gen_batches(len(tasks), _PAGE_SIZE):
                request = [{"data": data} for data in tasks[span]]
                self.client.projects.import_tasks(
                    project, request=request, request_options=_ONCE
                )

    def update_task(self, task: int, data: dict[str, Any], n_answers: int) -> None:
        """Set a task's data and the answers that it needs; with 0, nobody is given it."""
        with _explained("open or close a task"):
            self.client.tasks.update(
                str(task), data=data, overlap=n_answers, is_labeled=n_answers == 0
            )

    def emails(self) -> dict[int, str]:
        """Return each user's e-mail address, by id."""
        with _explained("list its users"):
            return {user.id: user.email for user in self.client.users.list()}


@contextmanager
def _explained(step: str) -> Iterator[None]:
    """Replace the SDK's errors, whose text can hold the headers of a request."""
    try:
        yield
    except Exception as error:
        raise ConnectionError(
            f"Label Studio did not {step} ({_cause_of(error)}). Nothing is lost: call "
            "sync_label_studio again."
        ) from None


def _cause_of(error: Exception) -> str:
    status, body = getattr(error, "status_code", None), getattr(error, "body", None)
    if not status:
        advice = "check the client's base_url and api_key, and that the server runs"
        return f"{type(error).__name__}; {advice}"
    cause = f"HTTP {status}"
    body = body if isinstance(body, dict) else {}
    reason = body.get("validation_errors") or body.get("detail")
    if reason:
        cause += f": {_LIKE_A_TOKEN.sub('...', str(reason))[:300].rstrip('.')}"
    if status in (401, 403):
        cause += "; the api_key should be a Personal Access Token, from Account & Settings"
    return cause
