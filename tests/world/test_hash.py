import hashlib
import json
import math
import re
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

import otel_gametrace as gt
from tests.support.needs import ROOT

PAGE = (ROOT / "docs" / "format.md").read_text(encoding="utf-8")
VECTORS = re.findall(r"^state +(.+)\ncanonical +(.+)\nhash +(.+)$", PAGE, re.M)


def test_the_page_has_vectors():
    assert len(VECTORS) >= 5


@pytest.mark.parametrize(("state", "canonical", "digest"), VECTORS)
def test_the_documented_vectors(state, canonical, digest):
    assert hashlib.sha256(canonical.encode()).hexdigest() == digest
    assert gt.world_hash(json.loads(state)) == digest


@pytest.mark.parametrize(
    ("state", "canonical"),
    [
        ({1: (2, 3)}, b'{"1":[2,3]}'),
        ([math.nan, -math.inf], b'[{"$float":"NaN"},{"$float":"-Infinity"}]'),
        ("\ud83d", b'"\\ud83d"'),
        ({"$float": "NaN"}, b'{"$$float":"NaN"}'),
        (2**80, b"1208925819614629174706176"),
    ],
)
def test_values_that_json_text_cannot_show(state, canonical):
    assert gt.world_hash(state) == hashlib.sha256(canonical).hexdigest()


def by_the_page(value):
    if isinstance(value, dict):
        pairs = (f"{by_the_page(key)}:{by_the_page(value[key])}" for key in sorted(value))
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(by_the_page, value)) + "]"
    if isinstance(value, float):
        return format(Decimal(repr(value)).normalize(), "f") if value else "0"
    return json.dumps(value, ensure_ascii=False)


@pytest.mark.parametrize("beside", ["", None, "\ud83d"], ids=["plain", "null", "half an emoji"])
@given(
    st.dictionaries(
        st.text(max_size=3),
        st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.integers() | st.text()),
    )
)
def test_each_way_of_encoding_follows_the_page(beside, value):
    canonical = by_the_page([beside, value]).encode("utf-8", "backslashreplace")
    assert gt.world_hash([beside, value]) == hashlib.sha256(canonical).hexdigest()


def test_unlike_values_hash_apart():
    states = [1, True, "1", [1], {"1": 1}, None, 0, False, "", [], {}, 2**53, 2**53 + 1]
    assert len({gt.world_hash(state) for state in states}) == len(states)
