"""Validation of the parameters of layers and estimators."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

from parcelwise.core.errors import InputError


def check_parameter(is_valid: bool, name: str, value: Any, expected: str) -> None:
    if not is_valid:
        raise InputError(f"{name} must be {expected}, but it is {value!r}.")


def check_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    choices = list(choices)
    check_parameter(value in choices, name, value, f"one of {', '.join(map(repr, choices))}")


def check_count(name: str, value: Any, minimum: int = 1) -> None:
    check_parameter(_is_count(value, minimum), name, value, f"an integer of at least {minimum}")


def check_counts(name: str, values: Any, allow_empty: bool = False) -> None:
    is_list = isinstance(values, list | tuple) and (allow_empty or len(values) > 0)
    is_valid = is_list and all(_is_count(value, 1) for value in values)
    check_parameter(is_valid, name, values, "a list of positive integers")


def _is_count(value: Any, minimum: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum
