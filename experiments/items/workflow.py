"""Drafting and screening questionnaire items, from the user's files to a finished sheet."""

import contextlib
import functools
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from data.sheets.rows import tidy
from experiments.common import provenance
from experiments.common.errors import UserError, refusing
from experiments.common.terminal import counted
from experiments.items import embedder as embedders
from experiments.items import method
from experiments.items.drafting import Drafter
from experiments.items.inputs import Items, Picks, candidates_of, constructs_of, path_of
from experiments.items.options import COUNT, EMBEDDER, MAX_COUNT, MAX_TEXT, MODEL, NEAR
from experiments.items.records import Construct, Item
from experiments.items.results import Drafts, Files
from experiments.items.screening import Screen
from experiments.language.sources import open_source
from experiments.spec.inputs import file_digest
from experiments.training.hardware import pick_device
from generation import LanguageModel, Rule
from generation.model import TEMPERATURE, TOP_P

Name = str | os.PathLike[str]


def draft_items(
    construct: str | None = None,
    examples: Items | None = None,
    *,
    count: int | None = None,
    seed: int = 0,
    definition: str | None = None,
    prefix: str | None = None,
    candidates: Items | None = None,
    exclude: Items | None = None,
    out: Name | None = None,
    rejected: Name | None = None,
    force: bool = False,
    model: Name = MODEL,
    embedder: Name = EMBEDDER,
    temperature: float = TEMPERATURE,
    top_p: float = TOP_P,
    top_k: int | None = None,
    max_similarity: float = NEAR,
    item_column: str | int | None = None,
    construct_column: str | int | None = None,
    keyed_column: str | int | None = None,
    candidates_column: str | int | None = None,
    exclude_column: str | int | None = None,
    device: str = "auto",
    plugins: Name | None = None,
    progress: bool = True,
) -> Drafts:
    """What `decoylab items` does, with its options as arguments. Raises UserError, with the cause and the fix.

    `examples`, `candidates` and `exclude` are each a file or a list of items. Without `out`, nothing is written.
    """
    name, definition = tidy(construct or ""), tidy(definition or "")
    _check(count, seed, max_similarity, {"construct": name, "definition": definition, "prefix": prefix or ""})
    with refusing():
        rule = Rule(temperature, top_k, top_p)
    if prefix is not None and candidates is not None:
        raise UserError("--prefix drafts items, and --candidates screens those that you have. Give one of them.")
    sources = {"examples": examples, "candidates": candidates, "exclude": exclude}
    paths = {option: path for option, source in sources.items() if (path := path_of(source))}
    files = Files(path_of(out), path_of(rejected))
    files.check(paths.values(), force)

    picks = Picks(item_column, construct_column, keyed_column, candidates_column, exclude_column)
    rows = {option: picks.read(option, sources[option], option == next(iter(paths), "")) for option in sources}
    constructs, wanted = constructs_of(name, definition, rows["examples"], rows["candidates"])
    offered = candidates_of(rows["candidates"], wanted)
    if prefix is None:
        if not (rows["examples"] or definition or (offered and wanted[0].name)):
            raise UserError("say what the items should measure: give --examples FILE or --definition TEXT.")
        embedders.require_extra()
    is_drafting = candidates is None
    count = count or (COUNT if is_drafting else None)
    if is_drafting and count and count * len(wanted) > MAX_COUNT:
        raise UserError(
            f"that makes {count * len(wanted):,} items to draft, and the limit is {MAX_COUNT:,}. Lower --count."
        )

    place, warnings = pick_device(device), []
    settings: dict[str, Any] = {"method": "prefix" if prefix is not None else "list" if is_drafting else "candidates"}
    settings |= {"constructs": [own.name for own in wanted], "count": count, "seed": seed}
    with _progress(progress) as task:
        if is_drafting:
            source = open_source(model, path_of(plugins), "--model ")
            drafter = Drafter(LanguageModel(source.load(), source.tokenizer, source.max_length, place), rule, seed)
            settings |= {"model": os.fspath(model), "model_sha256": source.digest(), **asdict(rule)}
            settings["temperature"] = temperature if math.isfinite(temperature) else "inf"  # JSON has no such number
        if prefix is not None:
            assert count
            with refusing():
                items, dropped = method.raw(drafter, name, prefix, count, task("Sampling", count)), []
            settings["prefix"] = prefix
            unused = [option for option in sources if rows[option]] + ["definition"] * bool(definition)
            warnings += [f"--{option} is not used: --prefix gives raw samples." for option in unused]
        else:
            embed = embedders.SentenceEmbedder(os.fspath(embedder), place)
            if (known := sum(map(len, rows.values()))) > embedders.BATCH:
                embed.advance = task("Comparing", known)
            sieve = Screen(embed, constructs, [row.text for row in rows["exclude"]], max_similarity)
            if is_drafting:
                assert count
                embed.advance = int
                advance = task("Sampling", sum(method.planned_samples(own, count) for own in wanted))
                with refusing():
                    items = [item for own in wanted for item in method.draft(drafter, sieve, own, count, advance)]
            else:
                items = method.screen(sieve, offered, count)
            dropped = sieve.dropped
            settings |= {"embedder": os.fspath(embedder), "embedder_sha256": embed.digest()}
            settings |= {"max_similarity": max_similarity, "definition": definition or None}
            settings["examples"] = {own.name: own.examples for own in constructs}
            warnings += _cautions(wanted, items, count, is_drafting)

    settings["files"] = {option: {"name": path.name, "sha256": file_digest(path)} for option, path in paths.items()}
    settings |= {"considered": len(items) + len(dropped), "kept": len(items), "warnings": warnings}
    drafts = Drafts(items, dropped, settings, warnings)
    settings |= {"rejected": drafts.reasons(), "device": place.type, "commit": provenance.commit()}
    settings["versions"] = provenance.versions()
    files.check(paths.values(), force)  # again, as minutes may have passed
    files.write(drafts)
    return drafts


def _check(count: int | None, seed: int, max_similarity: float, texts: dict[str, str]) -> None:
    if count is not None and not (isinstance(count, int) and 1 <= count <= MAX_COUNT):
        raise UserError(f"--count must be a whole number from 1 to {MAX_COUNT}, not {count!r}.")
    if not isinstance(seed, int) or seed < 0:
        raise UserError(f"--seed must be a whole number from 0, not {seed!r}.")
    if not 0 < max_similarity <= 1:
        raise UserError(f"--max-similarity must be above 0 and at most 1, not {max_similarity}.")
    for option, text in texts.items():
        if len(text) > MAX_TEXT:
            raise UserError(f"--{option} has {len(text):,} characters, and the limit is {MAX_TEXT:,}. Shorten it.")
        if text.encode(errors="replace").decode() != text:
            raise UserError(f"--{option} holds bytes that are not UTF-8. Retype it.")


def _cautions(wanted: list[Construct], items: list[Item], count: int | None, is_drafting: bool) -> Iterator[str]:
    found = Counter(item.construct for item in items)
    for own in wanted:
        about = f" for {own.name}" if own.name else ""
        if not (own.examples or own.definition):
            yield f"the fit{about} is to its name alone. Give --examples or --definition for a better ranking."
        if count and found[own.name] < count and is_drafting:
            yield (
                f"found only {found[own.name]} of {counted(count, 'item')}{about} within the limit of "
                f"{method.MOST_SAMPLES_AN_ITEM} samples an item. Try more examples, or another --seed or --model."
            )
        elif found[own.name] < (count or 1):
            asked = f", of the {count} asked for" if count else ""
            yield f"only {counted(found[own.name], 'candidate')}{about} passed{asked}. --rejected FILE says why."


@contextlib.contextmanager
def _progress(shown: bool) -> Iterator[Callable[[str, int], Callable[[int], object]]]:
    """Gives a function that adds a bar, and returns what advances it."""
    columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), disable=not shown) as bars:
        loading = bars.add_task("Loading", total=1)

        def advance(task: Any, steps: int) -> None:
            done = bars.tasks[task].completed + steps
            bars.update(task, completed=done, total=max(done, bars.tasks[task].total or 0))

        def add(label: str, total: int) -> Callable[[int], object]:
            bars.update(loading, visible=False)
            return functools.partial(advance, bars.add_task(label, total=total))

        yield add
        for task in bars.tasks:  # what is malformed is never compared
            bars.update(task.id, total=task.completed, visible=bool(task.completed))
