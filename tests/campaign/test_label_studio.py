"""The round trip through Label Studio; `make label-studio` runs it on a real server."""

import base64
import io
import json
import os
import traceback
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from unittest.mock import Mock
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from skal import DisagreementWarning
from tests.campaign.helpers import FRAME, TRUTH, start, vote
from tests.campaign.label_studio import OWNER, StandIn, real_server, visit

SECOND, THIRD = "second@example.com", "third@example.com"
needs_server = pytest.mark.skipif(
    not os.environ.get("LABEL_STUDIO"), reason="make label-studio runs it"
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if program := os.environ.get("LABEL_STUDIO"):
        with real_server(program, tmp_path_factory.mktemp("label-studio")) as found:
            yield found
    else:
        yield None


@pytest.fixture(scope="module")
def client(server):
    client = StandIn() if server is None else connect(server.address, server.token)
    for email in SECOND, THIRD:
        client.users.create(email=email, username=email)
    return client


def connect(address, token):
    from label_studio_sdk import LabelStudio

    return LabelStudio(base_url=address, api_key=token)


def tasks_of(client, synced):
    return list(client.tasks.list(project=synced.project_id))


def config_of(client, synced):
    return client.projects.get(synced.project_id).label_config


def choices_of(client, synced):
    config = ElementTree.fromstring(config_of(client, synced))
    return [tag.get("value") for tag in config.iter("Choice")]


def edit_config(client, synced, old, new):
    config = config_of(client, synced)
    assert old in config
    client.projects.update(synced.project_id, label_config=config.replace(old, new))


def closed_rows(client, synced):
    closed = [task for task in tasks_of(client, synced) if task.data.get("skal_note")]
    assert all(task.is_labeled and task.overlap == 0 for task in closed)
    return [task.data["row"] for task in closed]


def result(choice, field="summary"):
    value = {"choices": [choice]}
    return [{"from_name": "label", "to_name": field, "type": "choices", "value": value}]


def annotate(client, task, choice, by=OWNER, is_skip=False):
    (user,) = (user.id for user in client.users.list() if user.email == by)
    found = (
        []
        if choice is None
        else result(choice, "table" if "table" in task.data else "summary")
    )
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


@pytest.mark.filterwarnings("error::skal.DisagreementWarning")
def test_an_old_name_that_comes_back_changes_no_answer_but_can_be_chosen(client):
    campaign = start(budget=2)
    early, late = tasks_of(client, synced := campaign.sync_label_studio(client, 2))
    annotate(client, early, "yes")
    campaign.rename_class("yes", "fraud")
    campaign.sync_label_studio(client)
    annotate(client, late, "fraud")
    campaign.sync_label_studio(client)
    campaign.add_class("yes")
    assert campaign.sync_label_studio(client).labels == {}

    (annotation,) = tasks_of(client, synced)[1].annotations
    client.annotations.update(annotation["id"], result=result("yes"))
    with pytest.warns(DisagreementWarning):
        assert campaign.sync_label_studio(client).labels == {synced.sent[1]: "yes"}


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
    assert choices_of(client, synced)[1:] == ["new", "1.10"]


@pytest.mark.parametrize("kind", [list, np.array])
@pytest.mark.parametrize("classes", ["dbcaez", [4, 0, 3, 1, 9, 7]])
def test_the_choices_keep_the_declared_order(classes, kind, client):
    d, b, c, a, e, z = classes
    campaign = start(classes=kind([d, b, c, a]))
    synced = campaign.sync_label_studio(client, 1)
    annotate(client, tasks_of(client, synced)[0], str(a))
    for change, arguments, expected in [
        (campaign.add_class, [z], [d, b, c, a, z]),
        (campaign.rename_class, [b, e], [d, e, c, a, z]),
        (campaign.remove_class, [c], [d, e, a, z]),
        (campaign.add_class, [c], [d, e, c, a, z]),
        (campaign.remove_class, [a], [d, e, c, z]),
        (campaign.merge_classes, [[d], c], [e, c, z]),
    ]:
        change(*arguments)
        campaign.sync_label_studio(client, 0)
        assert choices_of(client, synced) == list(map(str, expected))


@pytest.mark.parametrize(
    ("choice", "stored"),
    [('value="Yes, surely" alias="yes"', "yes"), ('value="yes" alias="y"', "y")],
)
def test_an_alias_stands_for_its_class_and_doubles_none(choice, stored, client):
    campaign = start()
    a, b, c = tasks_of(client, synced := campaign.sync_label_studio(client, 3))
    edit_config(client, synced, 'value="yes"', f'{choice} hotkey="j"')
    edit_config(client, synced, "</Choices>", '<!-- ours --><Choice value="?"/></Choices>')
    config = config_of(client, synced)
    annotate(client, a, stored)
    assert campaign.sync_label_studio(client, 0).labels == {a.data["row"]: "yes"}
    assert config_of(client, synced) == config

    campaign.rename_class("yes", "sure")
    campaign.sync_label_studio(client, 0)
    assert choices_of(client, synced) == ["maybe", "no", "sure", "?"]
    assert all(part in config_of(client, synced) for part in ('hotkey="j"', "ours"))
    annotate(client, b, stored)
    assert campaign.sync_label_studio(client, 0).labels == {b.data["row"]: "sure"}

    campaign.merge_classes(["sure"], "maybe")
    campaign.sync_label_studio(client, 0)
    annotate(client, c, stored)  # from a page that was loaded before the merge
    assert campaign.sync_label_studio(client, 0).labels == {c.data["row"]: "maybe"}
    assert choices_of(client, synced) == ["maybe", "no", "?"]


def test_an_alias_that_is_another_class_is_refused(client):
    campaign = start()
    (task,) = tasks_of(client, synced := campaign.sync_label_studio(client, 1))
    edit_config(client, synced, 'value="yes"', 'value="yes" alias="no"')
    annotate(client, task, "no")
    with pytest.raises(ValueError, match="shows the class 'yes', but its alias stores"):
        campaign.sync_label_studio(client)
    assert campaign.labels == {}


def test_a_project_of_version_0_2_goes_on(client):
    campaign, show = start(), pd.DataFrame({"b": "<i>", "a": 0.5}, FRAME.index)
    synced = campaign.sync_label_studio(client, 0)
    config = """<View><HyperText name="table" value="$table" inline="true" />
      <Choices choice="single-radio" name="label" toName="table">
        <Choice value="maybe" style="display: none" />
        <Choice value="no" style="display: none" />
        <Choice value="Surely" alias="yes" /><Choice value="yes" />
      </Choices></View>"""
    client.projects.update(synced.project_id, label_config=config)
    campaign.remove_class("maybe")
    (task,) = tasks_of(client, campaign.sync_label_studio(client, 1, show=show))
    table = ElementTree.fromstring(task.data["table"])
    assert (list(table.itertext()), task.data["a"]) == (["b", "<i>", "a", "0.5"], 0.5)
    assert choices_of(client, synced) == ["no", "Surely"]
    assert "display" not in config_of(client, synced)
    annotate(client, task, "yes")
    assert campaign.sync_label_studio(client, 0).labels == {task.data["row"]: "yes"}


def test_a_task_is_open_just_while_its_row_needs_an_answer(client, tmp_path):
    campaign = start()
    tasks = tasks_of(client, synced := campaign.sync_label_studio(client, 7))
    told, voted, skipped, released, unsure, unsure_then_told, _ = synced.sent
    for task in tasks[4:6]:
        annotate(client, task, None, is_skip=True)
    campaign.tell([told, unsure_then_told], ["yes", "no"])
    vote(campaign, tmp_path, "first shift", **{voted: "no"})
    campaign.skip(skipped)
    campaign.release(released)
    assert campaign.sync_label_studio(client, 0).n_waiting == 1
    assert closed_rows(client, synced) == [told, voted, skipped, released, unsure_then_told]

    annotate(client, tasks[2], "yes")  # by someone who had it on the screen
    campaign.assign(released, None)
    again = campaign.sync_label_studio(client, 0)
    assert (again.labels, len(again.sent), again.n_waiting) == ({skipped: "yes"}, 0, 2)
    tasks = {task.data["row"]: task for task in tasks_of(client, synced)}
    assert list(tasks) == list(synced.sent)
    for task in tasks[released], tasks[unsure]:
        assert (task.is_labeled, task.overlap, task.data["skal_note"]) == (False, 1, "")


def test_columns_are_fields_that_can_be_sorted(client, server):
    names = ["price ($)", "price", "row", "summary", "skal_key", "a.b__c", "2024", "Größe"]
    names += ["", '<b name="x">$row']
    fields = [
        "price",
        "price_2",
        "row_2",
        "summary_2",
        "skal_key_2",
        "a_b_c",
        "column_2024",
    ]
    fields += ["Größe", "column", "b_name_x_row"]
    show, campaign = pd.DataFrame(dict.fromkeys(names, (10, 9, 100))), start(FRAME[:3])
    synced = campaign.sync_label_studio(client, 3, show=show.set_index(FRAME.index[:3]))
    data = next(t.data for t in tasks_of(client, synced) if t.data["row"] == "r1")
    assert [data[field] for field in fields] == [9] * len(names)
    assert data["summary"].splitlines() == [f"{name}:\t9" for name in names]
    for field in fields if server else []:
        query = json.dumps({"ordering": [f"tasks:data.{field}"]})
        tasks = client.tasks.list(project=synced.project_id, query=query)
        assert [task.data[field] for task in tasks] == [9, 10, 100]


def test_any_cell_can_be_sent_and_the_columns_may_change(client):
    cells = {"gap": np.nan, "inf": np.inf, "long": 2**60 + 1, "huge": 10**400, "flag": True}
    cells |= {"money": Decimal("1.50"), "day": pd.Timestamp("2020-01-02"), "text": "a\nb"}
    campaign = start(FRAME[:2])
    synced = campaign.sync_label_studio(client, 1)
    edit_config(client, synced, "</Style>", '</Style><Text name="ours" value="$text"/>')
    show = pd.DataFrame([cells] * 2, FRAME.index[:2], dtype=object)
    data = tasks_of(client, campaign.sync_label_studio(client, 2, show=show))[1].data
    assert {name: data.get(name) for name in cells} == {
        name: str(cell) for name, cell in cells.items()
    } | {"gap": None, "money": 1.5}
    assert data["summary"].endswith("text:\ta\n\tb")


def test_an_unknown_choice_or_task_waits_and_holds_up_no_other(client):
    campaign = start()
    a, b = tasks_of(client, synced := campaign.sync_label_studio(client, 2))
    annotate(client, a, "other")
    annotate(client, b, "no")
    with pytest.warns(UserWarning, match=r"\['other'\], which are no known"):
        assert len(campaign.sync_label_studio(client, 0).labels) == 1
    campaign.add_class("other")
    client.projects.import_tasks(
        synced.project_id, request=[{"data": {"summary": "by hand"}}]
    )
    with pytest.warns(UserWarning, match="did not send the tasks"):
        assert campaign.sync_label_studio(client, 0).labels == {a.data["row"]: "other"}


def test_texts_and_images(client):
    def sent(show):
        campaign = start(FRAME[:1])
        (task,) = tasks_of(client, campaign.sync_label_studio(client, show=show))
        return task.data

    assert sent(["<b>half \ud83d"])["text"] == "<b>half \ufffd"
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
            campaign.sync_label_studio(connect(server.address, typed) if server else client)
        assert token not in "".join(traceback.format_exception(caught.value))
    assert (server.token if server else token).encode() not in campaign.path.read_bytes()


def test_a_refusal_gives_the_servers_reason(monkeypatch):
    client, error = StandIn(), RuntimeError("headers")
    error.status_code, error.body = 401, {"detail": f"Token {'0a' * 20} is blacklisted"}
    monkeypatch.setattr(client.projects, "list", Mock(side_effect=error))
    with pytest.raises(
        ConnectionError, match=r"401: Token \.\.\. is blacklisted; .*Personal"
    ):
        start().sync_label_studio(client)


@needs_server
def test_a_legacy_token_works_once_the_server_allows_it(client, server):
    campaign, legacy = start(), connect(server.address, server.legacy_token)
    with pytest.raises(
        ConnectionError, match="legacy token authentication has been disabled"
    ):
        campaign.sync_label_studio(legacy)
    client.jwt_settings.update(
        api_token_ttl_days=1, api_tokens_enabled=True, legacy_api_tokens_enabled=True
    )
    (task,) = tasks_of(legacy, campaign.sync_label_studio(legacy, 1))
    annotate(legacy, task, "yes")
    assert campaign.sync_label_studio(legacy, 0).labels == {task.data["row"]: "yes"}


@needs_server
def test_nobody_signs_up_without_an_invitation(server):
    form = {"email": "fourth@example.com", "password": "a long password"}
    with visit(server.address, "/user/signup/", **form) as (browser, response):
        assert response.status_code == 403
        assert browser.get("/api/projects/").status_code == 401
