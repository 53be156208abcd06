"""The spec's parser, its published schema, and the warnings about its names."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from otel_gametrace import InvalidInputError
from otel_gametrace.rules.spec import load_spec
from scripts.spec_schema import schema_text
from tests.rules.scripts import mutation, run, tool, write
from tests.rules.test_limits import CASES
from tests.support.needs import ROOT

SCHEMA_FILE = ROOT / "otel_gametrace" / "rules" / "spec.schema.json"
VALIDATOR = Draft202012Validator(json.loads(SCHEMA_FILE.read_bytes()))

EVENT = {"kind": "quest", "actor": "mayor", "where": "details.id"}
EVERYTHING = {name: case[0] for name, case in CASES.items()} | {
    "$schema": "spec.schema.json",
    "maximumUnfinishedRuns": 0,
    "scores": {"mood": {"minimumMean": -1, "maximumMean": 1, "minimumValue": 0, "maximumValue": 2}},
    "toolOrder": [{"tool": "give", "after": "price"}],
    "storyOrder": [{"name": "a", "event": {"tool": "pay"}, "after": EVENT, "same": "actorId"}],
    "deadlines": [
        {"name": "b", "event": {"mutation": "m"}, "after": {"kind": "k"}, "withinTicks": 5},
        {"name": "c", "event": {"tool": "pay"}, "byTick": 5},
    ],
    "allowedMutationTypes": {"smith": ["json.patch"]},
    "invariants": [
        {"name": "d", "conserved": "gold", "every": "tick", "exceptTools": ["mint"]},
        {"name": "e", "always": "open"},
    ],
    "forbiddenText": [{"pattern": "(?i)password", "actor": "guard-*", "parts": ["text"]}],
    "baseline": {"maximumCostIncrease": 0.1, "allowedNewTools": []},
}


def parses(spec):
    try:
        load_spec(spec)
    except InvalidInputError:
        return False
    return True


def objects_in(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from objects_in(inner)


def test_the_published_schema_is_current(gametrace):
    Draft202012Validator.check_schema(VALIDATOR.schema)
    advice = "run python scripts/spec_schema.py"
    assert SCHEMA_FILE.read_text() == schema_text(), advice
    assert gametrace("evaluate", "--schema").stdout == SCHEMA_FILE.read_bytes()


def test_both_accept_every_property():
    assert set(EVERYTHING) == set(VALIDATOR.schema["properties"])
    for spec in (EVERYTHING, json.loads((ROOT / "examples" / "market_spec.json").read_bytes())):
        assert parses(spec)
        VALIDATOR.validate(spec)


VALUES = [None, True, -1, 0, 0.5, 2, 10**7 + 1, 2**63, "", " ", "word", "w" * 1025, "tick"]
VALUES += [[], ["x"], ["x", "x"], [None], [{}], {}, {"kind": "k"}, {"x": ["y"]}]
KEYS = {key for each in objects_in(EVERYTHING) for key in each} | {"exceptActors", "stray"}


@settings(max_examples=250)
@given(st.data())
def test_the_schema_and_the_parser_agree_on_any_one_change(data):
    name = data.draw(st.sampled_from([*EVERYTHING, *["deadlines", "invariants"] * 8]))
    spec = {name: copy.deepcopy(EVERYTHING[name])}
    target = data.draw(st.sampled_from(list(objects_in(spec))))
    key = data.draw(st.sampled_from(list(target)) | st.sampled_from(sorted(KEYS)))
    target[key] = data.draw(st.sampled_from(VALUES))
    assert parses(spec) == VALIDATOR.is_valid(spec), spec


@pytest.mark.parametrize("rule", EVERYTHING["deadlines"] + EVERYTHING["invariants"])
def test_they_agree_on_which_properties_go_together(rule):
    group = "deadlines" if "event" in rule else "invariants"
    extras = {"after": {"kind": "k"}, "same": "x", "withinTicks": 1, "byTick": 1, "always": "x"}
    for key, value in (extras | {"conserved": "x", "exceptActors": []}).items():
        for spec in ({group: [rule | {key: value}]}, {group: [rule | {key: None}]}):
            assert parses(spec) == VALIDATOR.is_valid(spec), spec


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"minimumRun": 1}, "Did you mean 'minimumRuns'?"),
        ({"toolOrder": [{"tool": "a", "aftr": "b"}]}, "in toolOrder[0]. Did you mean 'after'?"),
        ({"baseline": {"allowedNewTools": ["a", "a"]}}, "baseline.allowedNewTools has 'a' twice"),
        ({"invariants": [{"name": "a", "always": "x"}] * 2}, "invariants has 'a' twice"),
        ({"invariants": [{"name": "a"}]}, "exactly one of always, conserved"),
        ({"invariants": [{"name": "a", "always": "gold >= 0"}]}, "A number goes in backticks"),
        ({"invariants": [{"name": "a", "always": "not contains(bag, 'x')"}]}, "Write ! for not"),
        ({"invariants": [{"name": "a", "always": "not(a)"}]}, "Write ! for not"),
        ({"invariants": [{"name": "a", "always": "a or b"}]}, "|| for or"),
        ({"invariants": [{"name": "a", "always": "a == 'x or y' && b > 0"}]}, "in backticks"),
        ({"invariants": [{"name": "a", "conserved": "a + b"}]}, "sum([a, b])"),
        ({"invariants": [{"name": "a", "conserved": "total(a[1:])"}]}, "calls total()"),
        ({"invariants": [{"name": "a", "always": "(" * 510 + "a" + ")" * 510}]}, "too deeply"),
        ({"forbiddenText": [{"pattern": "(free"}]}, "'(free' is not a regular expression: missing"),
        ({"forbiddenText": [{"pattern": "a{99999999999}"}]}, "$.forbiddenText[0]"),
        ({"forbiddenText": [{"pattern": "a"}] * 2}, "twice"),
        ({"minimumToolSuccessRate": 90}, "$.minimumToolSuccessRate"),
        ({"rules": ["os:abort"]}, "unknown property 'rules'"),
    ],
)
def test_a_mistake_is_named(spec, said, evaluate, tmp_path):
    result = evaluate(write(tmp_path / "s", run("a")), spec)
    assert (result.code, "spec.json" in result.err, said in result.err) == (1, True, True), result


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"forbiddenTools": ["sell_itme"]}, "Did you mean 'sell_item'?"),
        ({"forbiddenTools": ["SellItem"]}, "Did you mean 'sell_item'?"),
        ({"forbiddenEventKinds": ["kernel.toolStarted"]}, "Did you mean 'kernel.toolstarted'?"),
        ({"forbiddenEventKinds": ["run.faild"]}, "Did you mean 'run.failed'?"),
        ({"forbiddenEventKinds": ["recording.resumed"]}, "count in no figure"),
        ({"toolOrder": [{"tool": "sel_item", "after": "x"}]}, "Did you mean 'sell_item'?"),
        ({"allowedMutationTypes": {"Guard7": [], "*": ["*"]}}, "Did you mean 'guard7'?"),
        ({"allowedMutationTypes": {"*": ["door.opne", "*"]}}, "Did you mean 'door.open'?"),
        ({}, "There are no rules"),
        ({"forbiddenTools": ["empty_treasury"], "forbiddenEventKinds": ["run.failed"]}, None),
        ({"allowedMutationTypes": {"guard8": [], "guard*": ["door.*"]}}, None),
    ],
)
def test_a_name_that_looks_misspelt_draws_a_warning(spec, said, evaluate, tmp_path):
    path = write(tmp_path / "s", run("a", tool("sell_item"), mutation("door.open"), actor="guard7"))
    result = evaluate(path, spec)
    assert result.code == 0
    assert [said in each for each in result.json["warnings"]] == ([True] if said else [])
    assert (said or "") in result.err
