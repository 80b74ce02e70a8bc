"""Rules by name, and their options from text."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import click

from ffruntime.errors import OptionError
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import Preprocessing
from fftrain.models.spec import parse_spec
from fftrain.rules.base import Rule
from fftrain.settings import Settings

R = TypeVar("R", bound=type[Rule])

RULES: dict[str, type[Rule]] = {}


def register(name: str) -> Callable[[R], R]:
    """A class decorator that makes a rule available as `rule=name`."""

    def add(rule: R) -> R:
        RULES[name] = rule
        return rule

    return add


def find_rule(name: str) -> type[Rule]:
    if name not in RULES:
        raise OptionError(
            f"There is no rule {name!r}. Use one of {', '.join(RULES)}, or import the module that registers it."
        )
    return RULES[name]


def build_rule(settings: Settings, preprocessing: Preprocessing, task: Task) -> Rule:
    options = parse_options(settings.rule, settings.rule_options)
    return find_rule(settings.rule)(parse_spec(settings.model), preprocessing, task, options)


def parse_options(name: str, given: Mapping[str, Any]) -> Any:
    """A rule's `Options` from values that may be text."""
    options = find_rule(name).Options
    hints, values = get_type_hints(options), {}
    for written, value in given.items():
        key = written.replace("-", "_")
        if key not in hints:
            known = ", ".join(f"{field.name}={field.default}" for field in dataclasses.fields(options))
            raise OptionError(f"The rule {name} has no option {written!r}. It has: {known or 'none'}.")
        kind = click.Choice(get_args(hints[key])) if get_origin(hints[key]) is Literal else hints[key]
        try:
            values[key] = click.types.convert_type(kind)(value)
        except click.BadParameter as error:
            raise OptionError(f"The rule option {written}: {error.message}") from None
    return options(**values)
