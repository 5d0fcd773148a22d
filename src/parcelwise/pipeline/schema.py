"""The base class and field types of the config, and the messages for its validation errors."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import ErrorDetails

from parcelwise.core.errors import InputError, format_suggestion

Settings = dict[str, Any]

_EXPECTED_TYPES = {
    "model_type": "a mapping of `key: value` lines",
    "dict_type": "a mapping of `key: value` lines",
    "list_type": "a list, such as [a, b]",
    "string_type": "a string",
    "int_type": "an integer",
    "float_type": "a number, with a decimal point",
    "bool_type": "true or false",
}
# Pydantic adds these to the location of an error, although they are no keys of the config.
_KEY_TAG, _SCALAR_TAG, _MAPPING_TAG = _LOCATION_TAGS = "[key]", "[scalar]", "[mapping]"


class Section(BaseModel):
    """A mapping in the config, with fixed keys."""

    model_config = ConfigDict(
        extra="forbid", strict=True, regex_engine="python-re", defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _attach_valid_keys(cls, data: Any) -> Any:
        """Replace an unknown key's value by the valid keys, so that its error carries them."""
        if not isinstance(data, dict):
            return data
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        return {key: value if key in keys else keys for key, value in data.items()}

    def get_exclusive_key(self, *keys: str) -> str:
        """Return the only one of ``keys`` that is set."""
        present = [key for key in keys if getattr(self, key) is not None]
        if len(present) != 1:
            raise InputError(f"set exactly one of {', '.join(keys)}; found {present or 'none'}.")
        return present[0]


def add_remedy(remedy: str) -> WrapValidator:
    """Annotate a field with the advice to print when its value violates a constraint."""

    def validate_value(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError as error:
            if any(part["loc"] or part["type"] in _EXPECTED_TYPES for part in error.errors()):
                raise
            raise InputError(f"{value!r} is not allowed. {remedy}") from error

    return WrapValidator(validate_value)


def allow_shorthand(key: str, input_type: Any) -> BeforeValidator:
    """Annotate a section so that a scalar stands for ``{key: scalar}``."""
    return BeforeValidator(
        lambda value: value if isinstance(value, dict) else {key: value}, input_type
    )


def _get_union_tag(value: Any) -> str:
    return _MAPPING_TAG if isinstance(value, dict | Section) else _SCALAR_TAG


def _convert_integral_float(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _check_unique(items: list[Any]) -> list[Any]:
    if duplicates := [item for index, item in enumerate(items) if item in items[:index]]:
        raise InputError(f"{duplicates[0]!r} is listed twice. Remove one.")
    return items


def _check_cell_value(value: Any) -> Any:
    if type(value) not in (str, int, float):
        raise InputError(f"found {value!r}, but it must be a string or a number.")
    return value


Integer = Annotated[int, BeforeValidator(_convert_integral_float)]
Count = Annotated[Integer, Field(ge=1)]
CellValue = Annotated[str | int | float, BeforeValidator(_check_cell_value)]
FileStem = Annotated[
    str,
    Field(pattern=r"^\w[\w.+-]{0,80}\Z"),
    add_remedy("The name becomes a file name: use letters, digits and . + - _."),
]
type NonEmptyList[T] = Annotated[list[T], Field(min_length=1)]
type UniqueList[T] = Annotated[
    list[T], Field(json_schema_extra={"uniqueItems": True}), AfterValidator(_check_unique)
]
# A plain union would report one error for each of its members.
type ScalarOrMapping[S, M] = Annotated[
    Annotated[S, Tag(_SCALAR_TAG)] | Annotated[M, Tag(_MAPPING_TAG)], Discriminator(_get_union_tag)
]


def format_validation_error(error: ErrorDetails) -> str:
    """Return one line with the key, the value and the remedy."""
    keys = [str(key) for key in error["loc"] if key not in _LOCATION_TAGS]
    value, context = error["input"], error.get("ctx", {})
    match error["type"]:
        case "extra_forbidden":
            key = keys.pop()
            message = f"unknown key '{key}'. {format_suggestion(key, value)}"
        case "missing":
            message = f"the key '{keys.pop()}' is required."
        case "literal_error":
            choices = re.findall(r"'(.*?)'", context["expected"])
            message = f"unknown value {value!r}. {format_suggestion(str(value), choices)}"
        case "too_short":
            message = "it must not be empty."
        case "value_error":
            message = str(context["error"])
        case kind if kind in _EXPECTED_TYPES:
            message = f"found {value!r}, but it must be {_EXPECTED_TYPES[kind]}."
        case _:
            message = f"found {value!r}. {error['msg']}."
    if _KEY_TAG in error["loc"]:
        keys.pop()
    return f"{'.'.join(keys) or 'top level'}: {message}"


def check_references(key: str, names: Sequence[str], defined_names: Sequence[str]) -> None:
    """Raise an :class:`InputError` if ``key`` lists a name that is not in ``defined_names``."""
    for name in names:
        if name not in defined_names:
            suggestion = format_suggestion(name, defined_names)
            raise InputError(f"`{key}` names '{name}', which is not defined. {suggestion}")


@contextmanager
def prefix_errors(location: str) -> Iterator[None]:
    """Prepend ``location`` to the message of an :class:`InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from error
