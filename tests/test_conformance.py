"""Files of format 1, which every later version must open. Add to them; never change one.

expected.json has what each gives. Its heads and verdicts also serve to test another verifier.
"""

import json

import pytest

import otel_gametrace as gt
from otel_gametrace.journal import kinds
from tests.support.needs import ROOT
from tests.support.records import kinds_of
from tests.support.spans import attributes, spans_in

FOLDER = ROOT / "tests" / "conformance"
EXPECTED = json.loads((FOLDER / "expected.json").read_bytes())


@pytest.mark.parametrize("name", EXPECTED)
def test_each_file_gives_what_it_gave(name):
    expected = dict(EXPECTED[name])
    key = expected.pop("key", None)
    for command, values in expected.items():
        result = getattr(gt, command)(FOLDER / name, key=key)
        assert {each: result[each] for each in values} == values


def test_no_file_goes_unchecked():
    assert {path.name for path in FOLDER.glob("*.jsonl")} <= EXPECTED.keys()


def test_every_kind_is_in_some_file():
    named = {it for name, it in vars(kinds).items() if name.isupper() and type(it) is str}
    files = [it for it in FOLDER.rglob("*.jsonl") if it.stem not in ("torn", "saved-on-windows")]
    # The first is the beginning of several kinds, and the second is only made on reading.
    assert named.difference(*map(kinds_of, files)) == {kinds.BOOKKEEPING, kinds.UNREAD}


def test_scores_have_the_labels_of_their_launch():
    scores = gt.read(FOLDER / "scores.jsonl").scores
    assert [(it.name, it.value, *it.labels.values()) for it in scores] == [
        *(("insult", 1, "old", 7), ("judged", 0.25, "old", 7), ("gold", -3, "old", 1)),
        *(("insult", 0, "new", 7), ("judged", None, "new", 7), ("gold", -3, "new", 1)),
    ]


@pytest.mark.parametrize("name", ["repeated-content.jsonl", "erasable.jsonl"])
def test_a_prompt_that_was_stored_as_a_delta_is_whole(name):
    messages = list(gt.read(FOLDER / name).runs())[1].model_calls[0].messages
    assert [it["parts"][0]["content"] for it in messages] == [
        "The smith knows every blade in the valley. " * 15,
        *("I am Ada, 1", "I am Ada, 2"),
    ]


def test_old_signatures_hold():
    assert (
        gt.verify(FOLDER / "signed.jsonl", public_key=FOLDER / "signed.pub")["signedThrough"] == 7
    )


def test_a_remembered_value_is_given_again(tmp_path):
    with (
        gt.rerun(FOLDER / "remembered.jsonl", out=tmp_path / "again.jsonl"),
        gt.record(tmp_path / "s.jsonl", world=gt.JsonWorld({"gold": 0}), capture="all") as recorder,
    ):
        recorder.observe(tick=1)
        dice = recorder.remember("dice", lambda: None)
    assert dice == (3, 4)


@pytest.mark.parametrize("name", ["every-kind.otlp.json", "every-kind.otlp.pb"])
def test_stored_spans_give_the_file_back(name, gametrace):
    assert gametrace("convert", FOLDER / name).stdout == (FOLDER / "every-kind.jsonl").read_bytes()


def test_spans_keep_their_ids_names_and_attributes(gametrace):
    today = gametrace("convert", FOLDER / "every-kind.jsonl", "--to", "otlp-json").stdout
    by_id = {span["spanId"]: span for span in spans_in(today)}
    for then in spans_in((FOLDER / "every-kind.otlp.json").read_bytes()):
        now = by_id[then["spanId"]]
        assert attributes(then).items() <= attributes(now).items()
        assert now | {"attributes": None} == then | {"attributes": None}


@pytest.mark.parametrize("name", ["every-kind.jsonl", "torn.jsonl", "saved-on-windows.jsonl"])
def test_an_old_record_can_be_appended_to(name, tmp_path):
    (tmp_path / name).write_bytes((FOLDER / name).read_bytes())
    gt.record(tmp_path / name, mode="append").close()
    assert gt.verify(tmp_path / name)["verdict"] == "sealed"
