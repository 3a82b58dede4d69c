"""The round trip through Label Studio; `make label-studio` runs it on a real server."""

import base64
import io
import os
import traceback
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from skal import DisagreementWarning
from tests.campaigns import FRAME, TRUTH, start
from tests.label_studio import OWNER, StandIn, real_server

SECOND, THIRD = "second@example.com", "third@example.com"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if program := os.environ.get("LABEL_STUDIO"):
        with real_server(program, tmp_path_factory.mktemp("label-studio")) as found:
            yield found
    else:
        yield None


@pytest.fixture(scope="module")
def client(server):
    client = StandIn() if server is None else connect(*server)
    for email in SECOND, THIRD:
        client.users.create(email=email, username=email)
    return client


def connect(address, token):
    from label_studio_sdk import LabelStudio

    return LabelStudio(base_url=address, api_key=token)


def tasks_of(client, synced):
    return list(client.tasks.list(project=synced.project_id))


def choices_of(client, synced):
    config = ElementTree.fromstring(client.projects.get(synced.project_id).label_config)
    return [tag.get("value") for tag in config.iter("Choice") if not tag.get("style")]


def result(choice):
    value = {"choices": [choice]}
    return [{"from_name": "label", "to_name": "table", "type": "choices", "value": value}]


def annotate(client, task, choice, by=OWNER, is_skip=False):
    (user,) = (user.id for user in client.users.list() if user.email == by)
    found = [] if choice is None else result(choice)
    client.annotations.create(
        task.id, result=found, completed_by=user, was_cancelled=is_skip
    )


def test_answers_come_in_with_their_authors_and_the_next_rows_go_out(client, tmp_path):
    first = start(path=tmp_path / "c.db").sync_label_studio(client, 5)
    a, b, c, *_ = tasks = tasks_of(client, first)
    assert [task.data["row"] for task in tasks] == list(first.sent)
    annotate(client, a, "yes")
    annotate(client, b, "no", SECOND)
    annotate(client, c, "no", SECOND, is_skip=True)

    campaign = start(FRAME[::-1], path=tmp_path / "c.db")
    second = campaign.sync_label_studio(client, 5)
    assert second.labels == dict(zip(first.sent, ["yes", "no"], strict=False))
    assert list(campaign.log.by) == [OWNER, SECOND, SECOND]
    assert list(campaign.report().unsure) == [first.sent[2]]
    assert (second.project_id, len(second.sent), second.n_waiting) == (
        first.project_id,
        3,
        5,
    )

    third = campaign.sync_label_studio(client, 5)
    assert (third.labels, len(third.sent), len(campaign.log)) == ({}, 0, 3)
    assert len({task.data["row"] for task in tasks_of(client, third)}) == 8
    assert start().sync_label_studio(client, 1).project_id != first.project_id


def test_annotations_are_votes_and_may_be_corrected(client):
    campaign = start(budget=1)
    (task,) = tasks_of(client, synced := campaign.sync_label_studio(client, 5))
    for choice, by in ("no", OWNER), ("yes", SECOND), ("yes", THIRD):
        annotate(client, task, choice, by)
    assert campaign.sync_label_studio(client).labels == {synced.sent[0]: "yes"}
    (task,) = tasks_of(client, synced)
    client.annotations.update(max(a["id"] for a in task.annotations), result=result("no"))
    with pytest.warns(DisagreementWarning, match="had 'yes' and got 'no'"):
        assert campaign.sync_label_studio(client).n_waiting == 0

    campaign.withdraw(synced.sent)
    campaign.assign(synced.sent, None)
    again = campaign.sync_label_studio(client)
    assert (campaign.labels, list(again.sent)) == ({}, list(synced.sent))


def test_all_pages_are_read(client):
    campaign = start(np.arange(130.0)[:, None], ids=None)
    tasks = tasks_of(client, campaign.sync_label_studio(client, 130))
    annotate(client, tasks[-1], "yes")
    synced = campaign.sync_label_studio(client, 130)
    assert synced.labels == {int(tasks[-1].data["row"]): "yes"}
    assert (len(tasks), len(synced.sent)) == (130, 0)


def test_an_audit_is_sent_but_not_a_persons_rows(client):
    campaign = start()
    campaign.tell(TRUTH.index[:20], TRUTH[:20])
    audit, _ = campaign.ask(6, audit=True), campaign.ask(4, by="first shift")
    assert list(campaign.sync_label_studio(client, 3).sent) == list(audit)


@pytest.mark.parametrize("has_arrived", [False, True])
@pytest.mark.parametrize("step", ["create", "import_tasks"])
def test_a_crash_loses_and_doubles_nothing(
    step, has_arrived, client, tmp_path, monkeypatch
):
    real, n_projects = getattr(client.projects, step), len(list(client.projects.list()))

    def crash(*args, **kwargs):
        if has_arrived:
            real(*args, **kwargs)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(client.projects, step, crash)
        with pytest.raises(KeyboardInterrupt):
            start(path=tmp_path / "c.db").sync_label_studio(client, 4)
    tasks = tasks_of(
        client, (campaign := start(path=tmp_path / "c.db")).sync_label_studio(client, 4)
    )
    assert [task.data["row"] for task in tasks] == list(campaign.pending)
    assert (len(tasks), len(list(client.projects.list()))) == (4, n_projects + 1)


def test_two_calls_at_once_double_nothing(client, tmp_path):
    campaigns = [start(path=tmp_path / "c.db") for _ in range(2)]
    with ThreadPoolExecutor() as threads:
        one, other = threads.map(lambda c: c.sync_label_studio(client, 4), campaigns)
    assert one.project_id == other.project_id
    assert len(tasks_of(client, one)) == 4


def test_the_choices_follow_the_classes_and_text_stays_text(client):
    campaign = start(classes=['$table & "<b>"', "1.1", "1.10"])
    tasks = tasks_of(client, synced := campaign.sync_label_studio(client, 3))
    for task, choice in zip(tasks, choices_of(client, synced), strict=True):
        annotate(client, task, choice)
    campaign.rename_class("1.1", "new")
    labels = campaign.sync_label_studio(client, 0).labels
    assert list(labels.values()) == ['$table & "<b>"', "new", "1.10"]
    assert choices_of(client, synced)[1:] == ["1.10", "new"]


def test_an_unknown_choice_or_task_waits_and_holds_up_no_other(client):
    campaign = start()
    a, b = tasks_of(client, synced := campaign.sync_label_studio(client, 2))
    annotate(client, a, "other")
    annotate(client, b, "no")
    with pytest.warns(UserWarning, match=r"\['other'\], which are no known"):
        assert len(campaign.sync_label_studio(client, 0).labels) == 1
    campaign.add_class("other")
    client.projects.import_tasks(
        synced.project_id, request=[{"data": {"table": "by hand"}}]
    )
    with pytest.warns(UserWarning, match="did not send the tasks"):
        assert campaign.sync_label_studio(client, 0).labels == {a.data["row"]: "other"}


def test_texts_images_and_table_rows(client):
    def sent(show):
        campaign = start(FRAME[:1])
        (task,) = tasks_of(client, campaign.sync_label_studio(client, show=show))
        return task.data

    assert sent(["<b>half \ud83d"])["text"] == "<b>half \ufffd"
    table = ElementTree.fromstring(sent(pd.DataFrame({"b": "<i>", "a": [0.5]}))["table"])
    assert list(table.itertext()) == ["b", "<i>", "a", "0.5"]
    kind, _, data = sent(np.full((1, 8, 8), 0.5))["image"].partition(",")
    assert kind == "data:image/jpeg;base64"
    assert np.mean(Image.open(io.BytesIO(base64.b64decode(data)))) == pytest.approx(
        128, 1e-2
    )
    assert sent(["https://example.com/a.jpg?size=2"])["image"].endswith("a.jpg?size=2")


def test_what_cannot_be_shown_or_chosen_is_refused(client):
    with pytest.raises(ValueError, match="Declare them"):
        start(classes=None).sync_label_studio(client)
    with pytest.raises(ValueError, match="Pass show="):
        start().sync_label_studio(client, show=np.zeros((60, 500)))
    (campaign := start()).sync_label_studio(client, 1, show=list(FRAME.index))
    with pytest.raises(ValueError, match="same kind of show="):
        campaign.sync_label_studio(client, 2)


def test_no_token_reaches_a_message_or_the_file(client, server, tmp_path, monkeypatch):
    token, campaign = "0123456789secret", start(path=tmp_path / "c.db")
    campaign.sync_label_studio(client, 1)

    def refuse(**_):
        raise RuntimeError(f"Illegal header value 'Token {token}'")

    if server is None:
        monkeypatch.setattr(client.projects, "list", refuse)
    for typed in token, f"{token}\n":
        with pytest.raises(ConnectionError, match="api_key") as caught:
            campaign.sync_label_studio(connect(server[0], typed) if server else client)
        assert token not in "".join(traceback.format_exception(caught.value))
    assert (server[1] if server else token).encode() not in campaign.path.read_bytes()
