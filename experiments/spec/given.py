"""Classes and objects that a Python caller gives in place of a YAML file's name."""

import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

from experiments.common.errors import UserError
from experiments.common.provenance import PACKAGES
from experiments.spec import catalog

PLAIN = (bool, int, float, str, bytes, type(None))


def register(group: str, given: Any, taken: int = 0) -> str:
    """Returns the name that stands for it. `taken` tells several objects of one class apart."""
    if group in ("model", "task", "optimizer") and not (inspect.isclass(given) or inspect.isfunction(given)):
        raise UserError(f"{group}= takes a class, since each run builds its own. Give {type(given).__name__} itself.")
    if group in ("callbacks", "logger") and inspect.isclass(given):
        raise UserError(f"{group}= takes objects. Give {given.__name__}(...), with its arguments.")
    name = getattr(given, "__name__", type(given).__name__) + (f"_{taken + 1}" if taken else "")
    if group == "model":
        parameters = inspect.signature(given).parameters
        is_mixer = "width" in parameters and "vocab_size" not in parameters
        catalog.GIVEN.pop(("model" if is_mixer else "mixer", name), None)
        group = "mixer" if is_mixer else "model"
    if name in catalog.choices(group) or (group == "mixer" and name in catalog.choices("model")):
        raise UserError(f"{name} is the name of a built-in {group}. Rename the class.")
    catalog.GIVEN[group, name] = given
    return name


def entry(group: str, made: Any, supplied: tuple[str, ...]) -> dict[str, Any]:
    """What its YAML file would hold. A model's required arguments are its dials, unless it has a `meta` of its own."""
    arguments: dict[str, Any] = {}
    dials = []
    for name, parameter in inspect.signature(made).parameters.items():
        if name in supplied or parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        if parameter.default is parameter.empty:
            arguments[name] = None if group == "model" else "???"
            dials.append(name)
        elif isinstance(parameter.default, PLAIN) and group != "optimizer":
            arguments[name] = parameter.default
    return arguments | {"meta": {"dials": dials} | getattr(made, "meta", {})}


def arguments_of(made: Any) -> dict[str, Any]:
    """An object's plain attributes that bear the names of its constructor's arguments, such as a patience."""
    values = {name: getattr(made, name, None) for name in inspect.signature(type(made)).parameters}
    plain = {name: value for name, value in values.items() if isinstance(value, bool | int | float | str)}
    return {name: value for name, value in plain.items() if not (isinstance(value, str) and "${" in value)}


def source(given: Any) -> str:
    """Its code, with that of the user's classes and functions that it names, and the constants that they read."""
    made = given if inspect.isclass(given) or inspect.isfunction(given) else type(given)
    return "\n".join(_describe(made, set()))


def _is_users(made: Any) -> bool:
    package = str(made.__module__).partition(".")[0]
    file = getattr(sys.modules.get(made.__module__), "__file__", None) or ""
    return package == "__main__" or not (
        package in PACKAGES or package in sys.stdlib_module_names or "-packages" in file
    )


def _describe(value: Any, seen: set[int]) -> Iterator[str]:
    if isinstance(value, PLAIN):
        yield repr(value)
    elif id(value) in seen:
        return
    elif isinstance(value, tuple | list | dict):
        seen.add(id(value))
        for inner in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _describe(inner, seen)
    elif isinstance(value, staticmethod | classmethod | property):
        yield from _describe(value.fget if isinstance(value, property) else value.__func__, seen)
    elif inspect.isclass(value) or inspect.isfunction(value):
        seen.add(id(value))
        yield value.__name__
        if _is_users(value) or hasattr(value, "__wrapped__"):
            for inner in _contents(value):
                yield from _describe(inner, seen)


def _contents(made: Any) -> list[Any]:
    if inspect.isclass(made):
        own = {name: value for name, value in vars(made).items() if inspect.isfunction(value) or name[:2] != "__"}
        return [*made.__bases__, *(item for pair in own.items() for item in pair)]
    function = inspect.unwrap(made)
    codes = list(_codes(function.__code__))
    try:
        text: Any = inspect.getsource(function.__code__)
    except OSError:  # typed at a prompt, which keeps no text
        text = [(code.co_code, code.co_names, code.co_consts) for code in codes]
    read = [function.__globals__[name] for code in codes for name in code.co_names if name in function.__globals__]
    read += [cell.cell_contents for cell in function.__closure__ or ()]
    # A list that a function names is more often a log that it fills than a constant.
    constants = [value for value in read if not isinstance(value, list)]
    return [text, function.__defaults__, function.__kwdefaults__, *constants]


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)
