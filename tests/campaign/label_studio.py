"""A Label Studio to test against: a real one on this machine, or a stand-in in memory."""

import os
import secrets
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from itertools import count
from types import SimpleNamespace

OWNER = "first@example.com"


@contextmanager
def real_server(program, folder):
    """Start the server as the manual says, and yield its address and tokens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port, legacy_token = probe.getsockname()[1], secrets.token_hex(20)
    address, password = f"http://127.0.0.1:{port}", secrets.token_hex(8)
    command = [program, "start", "--internal-host", "127.0.0.1", "--port", str(port)]
    command += ["--no-browser", "--username", OWNER, "--password", password]
    command += ["--user-token", legacy_token]
    settings = {
        "DISABLE_SIGNUP_WITHOUT_LINK": "true",
        "LABEL_STUDIO_BASE_DATA_DIR": str(folder),
        "COLLECT_ANALYTICS": "false",
        "LATEST_VERSION_CHECK": "false",
        "SENTRY_DSN": "",
        "FRONTEND_SENTRY_DSN": "",
    }
    with open(folder / "server.log", "w") as log:
        server = subprocess.Popen(
            command, env=os.environ | settings, stdout=log, stderr=log
        )
    try:
        for _ in range(300):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            assert server.poll() is None, (folder / "server.log").read_text()
            time.sleep(1)
        with visit(address, "/user/login/", email=OWNER, password=password) as (browser, _):
            token = browser.post("/api/token/").json()["token"]
        yield SimpleNamespace(address=address, token=token, legacy_token=legacy_token)
    finally:
        server.terminate()
        server.wait()


@contextmanager
def visit(address, page, **form):
    """Fill in a page's form, and yield the session and the server's response."""
    import httpx

    with httpx.Client(base_url=address, timeout=60) as browser:
        form["csrfmiddlewaretoken"] = browser.get(page).cookies["csrftoken"]
        yield browser, browser.post(page, data=form)


class StandIn:
    """The calls of the SDK's client that skal and these tests make."""

    def __init__(self):
        self._numbers, self._projects, self._tasks, self._annotations = count(1), {}, {}, {}
        self._users = [SimpleNamespace(id=0, email=OWNER)]
        self.projects = SimpleNamespace(
            list=lambda **_: iter(self._projects.values()),
            get=self._projects.get,
            create=lambda **fields: self._add(
                self._projects, maximum_annotations=1, **fields
            ),
            update=lambda id, **fields: vars(self._projects[id]).update(fields),
            import_tasks=lambda id, request, **_: [
                self._add(
                    self._tasks,
                    project=id,
                    annotations=[],
                    overlap=1,
                    is_labeled=False,
                    **task,
                )
                for task in request
            ],
        )
        self.tasks = SimpleNamespace(
            list=lambda project, **_: (
                t for t in self._tasks.values() if t.project == project
            ),
            update=lambda id, **fields: vars(self._tasks[int(id)]).update(fields),
        )
        self.annotations = SimpleNamespace(create=self._annotate, update=self._correct)
        self.users = SimpleNamespace(list=lambda: self._users, create=self._sign_up)

    def _add(self, table, **fields):
        entry = SimpleNamespace(id=next(self._numbers), **fields)
        return table.setdefault(entry.id, entry)

    def _sign_up(self, email, username):
        self._users.append(self._add({}, email=email))

    def _annotate(self, task, result, **fields):
        annotation = self._add(self._annotations, **fields)
        self._correct(annotation.id, result)
        self._tasks[task].annotations.append(vars(annotation))

    def _correct(self, id, result):
        vars(self._annotations[id]).update(
            result=result, updated_at=f"{next(self._numbers):09}"
        )
