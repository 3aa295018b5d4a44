"""Checking values against their types and limits, with errors in the command line's own terms."""

import inspect
import math
import re
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from experiments.common.errors import UserError, nearest
from experiments.spec.building import SUPPLIED, target
from experiments.spec.settings import Component, spelt

Schema = TypeVar("Schema", bound=BaseModel)


def checked(schema: type[Schema], values: Mapping[str, Any], prefix: str = "") -> Schema:
    for name in values.keys() - schema.model_fields.keys():
        raise UserError(f"{prefix}{name}: there is no such setting. {nearest(str(name), schema.model_fields)}")
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        raise UserError(_explain(prefix + name, values.get(name), error, name)) from None


def picked(schema: type[Schema], config: Mapping[str, Any]) -> Schema:
    """Checks the part of `config` that `schema` describes."""
    return checked(schema, {name: config[name] for name in schema.model_fields if name in config})


def _explain(name: str, value: Any, error: ValidationError, field: str | None = None) -> str:
    problems = [problem for problem in error.errors() if field is None or problem["loc"][0] == field]
    if problems[0]["type"] == "missing":
        return f"{name} is missing. Give it a value."
    wanted = (re.sub("^(Input should be|Value error,) ", "", problem["msg"]) for problem in problems)
    text = " or ".join(dict.fromkeys(wanted)).replace("a valid integer", "a whole number").replace("a valid ", "a ")
    text = f"must be {text}" if problems[0]["msg"].startswith("Input should be") else text[0].lower() + text[1:]
    words = [word for p in problems if p["type"] == "literal_error" for word in re.findall("'(.+?)'", p["msg"])]
    hint = nearest(spelt(value), words) if words else ""
    return f"{name}={spelt(value)[:80]}: {text}. {hint if hint.startswith('Did') else ''}".strip()


def checked_component(group: str, section: Mapping[str, Any], plugins: Path | None) -> Component:
    """Types come from the constructor's annotations, and ranges from `meta.limits` in the YAML file."""
    make = target(group, section["name"], plugins)
    parameters = inspect.signature(make).parameters
    hints = typing.get_type_hints(make.__init__ if inspect.isclass(make) else make)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    meta = section.get("meta", {})
    arguments = {key: value for key, value in section.items() if key not in ("name", "_target_", "meta")}
    for key, value in arguments.items():
        name = f"{group}.{key}"
        if name == "task.min_n":  # no constructor's argument: planning checks it against n
            continue
        if key in SUPPLIED or not (key in parameters or takes_any):
            known = {f"{group}.{other}" for other in parameters if other not in SUPPLIED}
            raise UserError(f"{name}: there is no such setting for {group}={section['name']}. {nearest(name, known)}")
        if value is None and key in meta.get("dials", ()):
            continue  # left to the search
        rules = ConfigDict(strict=True, arbitrary_types_allowed=True)
        try:
            arguments[key] = value = TypeAdapter(hints.get(key, Any), config=rules).validate_python(value)
        except ValidationError as error:
            raise UserError(_explain(name, value, error)) from None
        low, high = meta.get("limits", {}).get(key, (-math.inf, math.inf))
        if isinstance(value, int | float) and not low <= value <= high:
            raise UserError(f"{name}={value}: must be a number from {low:,} to {high:,}.")
    return Component(name=section["name"], **arguments)
