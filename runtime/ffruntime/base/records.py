"""Frozen dataclasses to and from the plain values that JSON and checkpoints hold.

A dataclass with subclasses has a function `variant`, which gives the subclass for the `kind` in the plain form.
"""

import dataclasses
import functools
import types
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

T = TypeVar("T")

_UNIONS = (Union, getattr(types, "UnionType", Union))  # `A | B` is a type of its own from Python 3.10
_field_types = functools.cache(get_type_hints)


def to_plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        fields = {field.name: to_plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {"kind": value.kind, **fields} if hasattr(value, "variant") else fields  # type: ignore[union-attr]
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return [to_plain(item) for item in value]
    return value


def from_plain(kind: type[T], value: Any) -> T:
    """Build `kind` from plain values. A ValueError names the first place that does not fit its annotation."""
    return _build(kind, value, kind.__name__.lower())


def _build(kind: Any, value: Any, where: str) -> Any:
    if kind is type(value) or (kind is float and type(value) is int):
        return value
    origin, arguments = _parts(kind)
    if origin in _UNIONS:
        return _build(type(value) if type(value) in arguments else arguments[0], value, where)
    if origin is Literal and value in arguments:
        return value
    if origin is tuple and isinstance(value, (list, tuple)):
        kinds = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        if len(kinds) == len(value):
            return tuple(_build(item_kind, item, where) for item_kind, item in zip(kinds, value))
    if origin is dict and isinstance(value, dict):
        return {key: _build(arguments[1], item, f"{where}.{key}") for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        if hasattr(kind, "variant"):
            kind, value = kind.variant(value.get("kind")), {key: item for key, item in value.items() if key != "kind"}
        fields = _field_types(kind)
        try:
            return kind(**{key: _build(fields[key], item, f"{where}.{key}") for key, item in value.items()})
        except (KeyError, TypeError):
            raise ValueError(f"{where} has missing or unknown fields") from None
    raise ValueError(f"{where} cannot be {value!r:.40}")


@functools.cache
def _parts(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(kind), get_args(kind)
