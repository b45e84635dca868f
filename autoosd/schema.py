"""Typed records. Hides the differences between pydantic 1 and 2: distributions ship both."""

import json
import types
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ForwardRef, NamedTuple, TypeVar, Union, get_origin

import pydantic

M = TypeVar("M", bound="Model")
_MOST_MISTAKES = 50
_V2 = not pydantic.VERSION.startswith("1.")


class Mistake(NamedTuple):
    """One wrong field: the names that lead to it, and a message that starts with them."""

    path: tuple[str, ...]
    message: str


class SchemaError(ValueError):
    """Data does not fit its model. The message names the field, and never repeats its value."""

    def __init__(self, message: str, mistakes: Sequence[Mistake] = ()) -> None:
        super().__init__(message)
        self.mistakes = list(mistakes)


def _old_unions(hint: Any) -> Any:
    """Rewrite a type hint for pydantic 1.8, which knows neither `X | Y` nor `list["X"]`."""
    if isinstance(hint, types.UnionType):
        return Union[tuple(map(_old_unions, hint.__args__))]  # noqa: UP007
    if isinstance(hint, types.GenericAlias):
        return types.GenericAlias(get_origin(hint), tuple(map(_old_unions, hint.__args__)))
    return ForwardRef(hint) if isinstance(hint, str) else hint


if TYPE_CHECKING or not pydantic.VERSION.startswith("1.8"):
    _Base = pydantic.BaseModel
else:

    class _Converting(type(pydantic.BaseModel)):
        def __new__(cls, name, bases, namespace):
            hints = namespace.get("__annotations__", {})
            namespace["__annotations__"] = {key: _old_unions(hint) for key, hint in hints.items()}
            return super().__new__(cls, name, bases, namespace)

    class _Base(pydantic.BaseModel, metaclass=_Converting):
        pass


class Model(_Base):
    """The base of every record. It checks its fields' types, and refuses unknown fields."""

    if TYPE_CHECKING or _V2:
        # A command uses few of the models that it imports, so each is compiled at its first use.
        model_config = pydantic.ConfigDict(
            extra="forbid", protected_namespaces=(), defer_build=True
        )
    else:

        class Config:
            extra = "forbid"

        @classmethod
        def validate(cls, value):
            """Keep a nested record as it is, as pydantic 2 does. Pydantic 1 would copy it."""
            return value if isinstance(value, cls) else super().validate(value)

    @classmethod
    def load(cls: type[M], data: object) -> M:
        """Make a record from parsed data, or raise SchemaError."""
        try:
            return cls.model_validate(data) if _V2 else cls.parse_obj(data)
        except pydantic.ValidationError as error:
            # A mistyped name also makes the right one missing, so the unknown name comes first.
            entries = sorted(error.errors(), key=lambda entry: "extra" not in entry["type"])
            mistakes = [_describe(cls, entry) for entry in entries[:_MOST_MISTAKES]]
            raise SchemaError(mistakes[0].message, mistakes) from None

    @classmethod
    def load_json(cls: type[M], text: str | bytes) -> M:
        """Make a record from JSON text, or raise SchemaError."""
        return cls.load(parse_json(text))

    @classmethod
    def trusted(cls: type[M], **fields: Any) -> M:
        """Make a record without checking it, for the many that the program makes itself."""
        return cls.model_construct(**fields) if _V2 else cls.construct(**fields)

    def but(self: M, **fields: Any) -> M:
        """Return a shallow copy with these fields changed, unchecked."""
        assert fields.keys() <= vars(self).keys(), fields.keys() - vars(self).keys()
        return self.trusted(**vars(self) | fields)

    def dump(self) -> dict[str, Any]:
        """Return the fields as a dictionary, with nested records as dictionaries too."""
        return self.model_dump() if _V2 else self.dict()

    def dump_json(self) -> str:
        """Return the record as one compact line of JSON."""
        return json.dumps(self.dump(), separators=(",", ":"))


class Frozen(Model):
    """A record that is never changed. `but` gives a changed copy."""

    if TYPE_CHECKING or _V2:
        model_config = pydantic.ConfigDict(frozen=True)
    else:

        class Config:
            allow_mutation = False


def parse_json(text: str | bytes) -> Any:
    """Parse JSON, or raise a SchemaError that repeats none of the text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise SchemaError("not JSON") from None


def resolve_self_reference(model: type[Model]) -> None:
    """Complete a model that has fields of its own type. Only pydantic 1 needs this."""
    if not _V2:
        model.update_forward_refs()


def _field_types(model: Any) -> dict[str, Any]:
    # `X | None` and `list[X]` have the fields of X. They are checked first, since Python 3.10
    # counts `list[X]` as a type and then refuses it in issubclass().
    if members := getattr(model, "__args__", ()):
        return _field_types(members[0])
    if not (isinstance(model, type) and issubclass(model, Model)):
        return {}
    fields: dict[str, Any] = model.model_fields if _V2 else vars(model)["__fields__"]
    return {name: field.annotation if _V2 else field.outer_type_ for name, field in fields.items()}


def _describe(model: type[Model], entry: Any) -> Mistake:
    path = tuple(str(part) for part in entry["loc"])
    if "extra" not in entry["type"]:
        return Mistake(path, f"{'.'.join(path) or 'the document'}: {entry['msg']}")
    known = _field_types(model)
    for part in path[:-1]:
        if not part.isdigit():  # a number is a list's index, and names no field
            known = _field_types(known.get(part))
    import difflib  # only for an error, and every boot imports this module

    guess = difflib.get_close_matches(path[-1], list(known), n=1)
    suggestion = f" (did you mean {guess[0]}?)" if guess else ""
    return Mistake(path, f"unknown name {'.'.join(path)}{suggestion}")
