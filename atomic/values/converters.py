"""Builds typed values from plain data, with cattrs. It loads slowly, so it is imported when first needed."""

import datetime
import enum
import functools
import math
import types
import typing
import uuid
from collections import abc
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any, Literal

import attrs
import cattrs
import cattrs.cols
import cattrs.errors
import cattrs.gen
import msgspec

from atomic.values.budget import Budget, BudgetJson, budget_from_json
from atomic.values.errors import InvalidInput
from atomic.values.type_hints import (
    LISTS,
    MAPPINGS,
    is_a,
    is_pydantic,
    is_pydantic_annotation,
    is_record,
    is_union,
    mismatch,
    origin_of,
)

Hook = Callable[[Any, Any], Any]
"""Is given a value and a type, and returns the value as that type."""

_WRITTEN_AS_TEXT = (datetime.date, datetime.time, datetime.timedelta, uuid.UUID, Decimal, bytes)
_COLLECTION_FOR: dict[object, type] = {tuple: tuple, set: set, abc.Set: set, frozenset: frozenset}
_PROBLEMS_SHOWN = 10


def _exact(value: object, kind: Any) -> object:
    if type(value) is kind or (kind is str and isinstance(value, str)):
        return value
    if issubclass(kind, enum.Enum):  # cattrs sends an enum that is also a `str` or an `int` here.
        return _choice(value, kind)
    raise mismatch(value, kind)


def _null(value: object, kind: Any) -> None:
    if value is not None:
        raise mismatch(value, kind)


def _number(value: Any, kind: Any) -> float:
    if type(value) in (int, float) and math.isfinite(value):
        return float(value)
    raise mismatch(value, kind)


def _choice(value: object, kind: Any) -> object:
    """Return the member of a `Literal` or an enum that a value stands for. Types must match too, as `True == 1`."""
    for choice in typing.get_args(kind) or kind:
        written = choice.value if isinstance(choice, enum.Enum) else choice
        if value is choice or (type(value) is type(written) and value == written):
            return choice
    raise mismatch(value, kind)


def _path(value: object, kind: Any) -> object:
    if isinstance(value, str | PurePath):
        return kind(value)
    raise mismatch(value, kind)


def _from_text(value: object, kind: Any) -> object:
    try:
        found = msgspec.convert(value, kind)
    except msgspec.ValidationError:
        raise mismatch(value, kind) from None
    if isinstance(found, Decimal) and not found.is_finite():
        raise mismatch(value, float)
    return found


def _shaped(hook: Hook, shapes: tuple[type, ...], keep: type | tuple[()] = ()) -> Hook:
    """Return a hook that takes only values of these shapes, and passes an instance of `keep` through.

    cattrs alone would take a string for a list of letters.
    """

    def structure(value: object, kind: Any) -> object:
        if isinstance(value, shapes):
            return hook(value, kind)
        if isinstance(value, keep):
            return value
        raise mismatch(value, kind)

    return structure


def _model(value: object, kind: Any) -> object:
    """Keep an instance as it is, because validating it would run its validators a second time."""
    return value if isinstance(value, kind) else kind.model_validate(value)


def _holds_model(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_model, value.values()))
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(_holds_model, value))
    return is_pydantic(type(value))


@functools.cache
def _literal_fields(kind: Any) -> dict[str, Any]:
    """Return the fields of a record that allow only certain values. They tell the members of a union apart."""
    if is_pydantic(kind):
        hints = {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
    elif is_record(kind) or typing.is_typeddict(kind):
        try:
            hints = typing.get_type_hints(kind)
        except NameError:
            return {}
    else:
        return {}
    return {name: hint for name, hint in hints.items() if typing.get_origin(hint) is Literal}


def _wrong_tag(value: dict[str, Any], kind: Any) -> str | None:
    """Return the name of a `Literal` field whose value shows that the data is not meant for this record."""
    for name, literal in _literal_fields(kind).items():
        try:
            if name in value:
                _choice(value[name], literal)
        except ValueError:
            return name
    return None


class StrictConverter(cattrs.Converter):
    """A converter that never coerces: `"false"` is no boolean, and `None` is no text."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        hooks: list[tuple[Callable[[Any], bool], Hook]] = [
            (lambda kind: kind in (None, types.NoneType), _null),
            (lambda kind: kind is object, lambda value, _: value),
            (lambda kind: typing.get_origin(kind) is Literal or is_a(kind, enum.Enum), _choice),
            (lambda kind: is_a(kind, _WRITTEN_AS_TEXT), _from_text),
            (is_pydantic, _model),
        ]
        for applies, hook in hooks:
            self.register_structure_hook_func(applies, hook)
        for exact in (str, int, bool):
            self.register_structure_hook(exact, _exact)
        self.register_structure_hook(float, _number)
        self.register_structure_hook(bytes, _from_text)
        self.register_structure_hook(enum.Enum, _choice)
        self.register_structure_hook(Path, _path)
        self.register_structure_hook_factory(is_union, self._union)
        self.register_structure_hook_factory(is_pydantic_annotation, self._pydantic_annotation)
        self.register_structure_hook_factory(lambda kind: origin_of(kind) in LISTS, self._list)
        self.register_structure_hook_factory(lambda kind: origin_of(kind) in MAPPINGS, self._mapping)
        self.register_structure_hook_factory(lambda kind: is_record(origin_of(kind)), self._record)
        self.register_structure_hook_factory(typing.is_typeddict, self._typed_dict)

    def fields_hook(self, kind: Any) -> Hook:
        """Return the hook that builds a record from a mapping of its fields."""
        return self.gen_structure_attrs_fromdict(kind)

    def _record(self, kind: Any) -> Hook:
        return _shaped(self.fields_hook(kind), (dict,), keep=origin_of(kind))

    def _pydantic_annotation(self, kind: Any) -> Hook:
        """Let pydantic read plain data. It is not given models, whose validators it would run a second time."""
        import pydantic

        adapter = pydantic.TypeAdapter(kind)
        inner = typing.get_args(kind)[0]
        return lambda value, _: self.structure(value, inner) if _holds_model(value) else adapter.validate_python(value)

    def _typed_dict(self, kind: Any) -> Hook:
        return _shaped(self.gen_structure_typeddict(kind), (dict,))

    def _list(self, kind: Any) -> Hook:
        origin = origin_of(kind)
        args = typing.get_args(kind)
        if origin is tuple and args and args[-1] is not ...:
            return _shaped(self._structure_tuple, (list, tuple))
        listed: Any = types.GenericAlias(list, args[:1] or (Any,))
        items = cattrs.cols.list_structure_factory(listed, self)
        build = _COLLECTION_FOR.get(origin, list)
        return _shaped(lambda value, _: build(items(value, listed)), (list, tuple, set, frozenset))

    def _mapping(self, kind: Any) -> Hook:
        key, item = typing.get_args(kind) or (Any, Any)
        written: Any = types.GenericAlias(dict, (Any, item))
        items: Hook = cattrs.cols.mapping_structure_factory(written, self)

        def parse_key(name: object) -> object:  # JSON writes every key as text.
            return int(name) if key is int and isinstance(name, str) else self.structure(name, key)

        return _shaped(lambda value, _: {parse_key(k): v for k, v in items(value, written).items()}, (abc.Mapping,))

    def _union(self, union: Any) -> Hook:
        members = [member for member in typing.get_args(union) if member is not types.NoneType]
        optional = len(members) < len(typing.get_args(union))
        tagged = {member.tag: member for member in members if attrs.has(member) and hasattr(member, "tag")}

        def structure(value: Any, _: Any) -> object:
            if value is None and optional:
                return None
            if len(members) == 1:
                return self.structure(value, members[0])
            if tagged and isinstance(value, dict) and value.get("type") in tagged:
                return self.structure(value, tagged[value["type"]])
            if isinstance(value, dict):
                return self._object_in_union(value, members, union)
            for member in sorted(members, key=lambda member: member is not type(value)):
                try:
                    return self.structure(value, member)
                except Exception:
                    continue
            raise mismatch(value, union)

        return structure

    def _object_in_union(self, value: dict[str, Any], members: list[Any], union: Any) -> object:
        """Build the member that a mapping is meant for. Where its tag names one, a mistake is told in its terms."""
        wrong_tags = [_wrong_tag(value, member) if isinstance(member, type) else None for member in members]
        candidates = [member for member, wrong in zip(members, wrong_tags, strict=True) if wrong is None]
        if len(candidates) == 1 and isinstance(candidates[0], type) and _literal_fields(candidates[0]):
            return self.structure(value, candidates[0])
        tag = wrong_tags[0]
        if tag and all(wrong == tag for wrong in wrong_tags):
            allowed = [choice for member in members for choice in typing.get_args(_literal_fields(member)[tag])]
            raise ValueError(f"expected {tag} to be one of {', '.join(map(repr, allowed))}, got {value[tag]!r:.80}")
        models = []
        for member in sorted(candidates, key=lambda member: member is not dict):
            try:
                built = self.structure(value, member)
            except Exception:
                continue
            if not is_pydantic(type(built)):
                return built
            models.append(built)
        if not models:
            raise mismatch(value, union)
        # A pydantic model ignores the keys that it lacks, so the first that fits could drop some of the data.
        return max(models, key=lambda model: len(model.model_fields_set))


class RecordConverter(StrictConverter):
    """Reads Atomic's own records.

    `fields_of` gives, for each field of a class, its name, its key in JSON, and its own hook if it has one.
    """

    def __init__(self, fields_of: Callable[[type], Iterable[tuple[str, str, Hook | None]]]) -> None:
        self._fields_of = fields_of
        super().__init__()
        self.register_structure_hook(Budget, _budget)

    def fields_hook(self, kind: Any) -> Hook:
        overrides: dict[str, Any] = {
            name: cattrs.gen.override(rename=key, struct_hook=hook) for name, key, hook in self._fields_of(kind)
        }
        return cattrs.gen.make_dict_structure_fn(kind, self, **overrides)


def _budget(data: object, _kind: object) -> Budget:
    """Read a budget. Unlike other records it may have no unknown key, because a mistyped cap would be no cap."""
    return budget_from_json(users_converter().structure(data, BudgetJson))


def _reason(error: BaseException, _kind: object) -> str:
    if isinstance(error, KeyError):
        return "is required"
    if isinstance(error, cattrs.errors.ForbiddenExtraKeysError):
        return "has no field named " + ", ".join(sorted(map(repr, error.extra_fields)))
    return str(error)


def convert(converter: cattrs.Converter, value: object, kind: Any, what: str, spell: Callable[[str], str] = str) -> Any:
    """Return a value as a type, or raise `InvalidInput` naming `what` and the place of each mistake.

    `spell` rewrites the path of a field as the user would have typed it.
    """
    try:
        return converter.structure(value, kind)
    except Exception as error:
        lines = []
        # cattrs writes "reason @ path". A NUL as the path's root tells that " @ " from any in the reason.
        for problem in cattrs.transform_error(error, "\0", _reason)[:_PROBLEMS_SHOWN]:
            reason, _, path = problem.rpartition(" @ \0")
            lines.append(f"{what}{spell(path)}: {reason}")
        raise InvalidInput("\n".join(lines)) from None


@functools.cache
def users_converter() -> StrictConverter:
    """Return the converter for users' own types, which refuses unknown keys."""
    return StrictConverter(forbid_extra_keys=True)
