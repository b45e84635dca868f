"""Records behave alike under pydantic 1 and 2. Pydantic 2 includes version 1, so both run here."""

import runpy
import sys
from types import SimpleNamespace

import pytest

from autoosd import schema as installed


@pytest.fixture(params=["pydantic", "pydantic.v1"])
def schema(request, monkeypatch):
    library = pytest.importorskip(request.param)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pydantic", library)
        return SimpleNamespace(**runpy.run_path(installed.__file__))


@pytest.fixture
def records(schema):
    class Part(schema.Model):
        reason: str = ""

    class Whole(schema.Model):
        first: Part | None = None
        others: list[Part] = []

    return Part, Whole


def test_a_nested_record_is_not_copied(records):
    part_type, whole_type = records
    part = part_type()
    whole = whole_type(first=part, others=[part])
    assert whole.first is part
    assert whole.others[0] is part


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"firs": {}}, "unknown name firs (did you mean first?)"),
        ({"first": {"eason": ""}}, "unknown name first.eason (did you mean reason?)"),
        ({"others": [{}, {"eason": ""}]}, "unknown name others.1.eason (did you mean reason?)"),
    ],
)
def test_an_unknown_name_is_given_with_its_place_and_a_guess(schema, records, data, message):
    with pytest.raises(schema.SchemaError) as raised:
        records[1].load(data)
    assert str(raised.value) == message
