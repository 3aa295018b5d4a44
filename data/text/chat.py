"""A conversation, written out by a model's own template. A template is a stranger's code, so it runs in a sandbox."""

import functools
import json
import re
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn


def render(
    template: str, messages: Sequence[Mapping[str, str]], roles: Mapping[str, str], special: Sequence[str]
) -> list[str]:
    """The text in stretches. Every second one is a `special` token that a message spelt, and must stay text.

    It ends where the assistant's answer begins. If the last message is the assistant's, that is left open instead.
    """
    # Marks that no message holds, and that no filter of a template changes.
    fence, opening = (f"{secrets.randbits(96):030}" for _ in range(2))
    spelt = re.compile("|".join(map(re.escape, sorted(special, key=len, reverse=True))) or "(?!)")
    marked = [{**message, "content": spelt.sub(rf"{fence}\g<0>{fence}", message["content"])} for message in messages]
    is_open = marked[-1]["role"] == "assistant"
    if is_open:
        marked[-1]["content"] += opening
    try:
        text = _compiled(template).render(
            messages=marked, add_generation_prompt=not is_open, tools=None, documents=None, **roles
        )
    except Exception as error:  # a template can raise anything
        raise ValueError(f"the model's chat template failed: {error}") from None
    if is_open and opening not in text:
        raise ValueError("the model's chat template drops the assistant's message, so that cannot be continued")
    return text.partition(opening)[0].split(fence)


@functools.lru_cache(maxsize=4)
def _compiled(template: str) -> Any:
    """With what transformers offers to templates."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def raise_exception(message: str) -> NoReturn:
        raise ValueError(message)

    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    sandbox.globals |= {"raise_exception": raise_exception, "strftime_now": lambda form: datetime.now().strftime(form)}
    # A `generation` block only marks what training scores. A `with` block does as little.
    return sandbox.from_string(re.sub(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})", r"\1with", template))
