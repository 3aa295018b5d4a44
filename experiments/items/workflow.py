"""Drafting and screening questionnaire items, from the user's files to a finished sheet."""

import contextlib
import math
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from data.sheets.rows import rows_named, tidy
from data.sheets.writing import check_fits
from experiments.common import provenance, terminal
from experiments.common.errors import UserError, refusing
from experiments.common.files import replace
from experiments.items import encoders, method
from experiments.items.drafting import Drafter
from experiments.items.inputs import ChosenColumns, Items, candidates_of, constructs_of, path_of
from experiments.items.keying import Keying, with_keyed_examples
from experiments.items.meaning import Entry, Space
from experiments.items.options import COUNT, EMBEDDER, JUDGE, MAX_COUNT, MAX_TEXT, MODEL, NEAR, NO_JUDGE
from experiments.items.records import Advance, Construct, Dropped, Item
from experiments.items.results import Drafts, Files, beside
from experiments.items.screening import screen
from experiments.language.sources import Source, open_source
from experiments.spec.inputs import file_digest
from experiments.training.hardware import cpu_has_bf16, pick_device
from generation import LanguageModel, Rule
from generation.model import TEMPERATURE, TOP_P

Name = str | os.PathLike[str]


def draft_items(
    construct: str | None = None,
    examples: Items | None = None,
    *,
    count: int | None = None,
    reversed: int | None = None,
    seed: int = 0,
    definition: str | None = None,
    prefix: str | None = None,
    candidates: Items | None = None,
    exclude: Items | None = None,
    out: Name | None = None,
    rejected: Name | None = None,
    map: Name | None = None,
    force: bool = False,
    model: Name = MODEL,
    embedder: Name = EMBEDDER,
    judge: Name | None = JUDGE,
    temperature: float = TEMPERATURE,
    top_p: float = TOP_P,
    top_k: int | None = None,
    max_similarity: float = NEAR,
    item_column: str | int | None = None,
    construct_column: str | int | None = None,
    keyed_column: str | int | None = None,
    definition_column: str | int | None = None,
    candidates_column: str | int | None = None,
    exclude_column: str | int | None = None,
    device: str = "auto",
    plugins: Name | None = None,
    trust_code: bool = False,
    progress: bool = True,
) -> Drafts:
    """What `decoylab items` does, with its options as arguments. Raises UserError, with the cause and the fix.

    `examples`, `candidates` and `exclude` are each a file or a list of items. Without `out`, nothing is written.
    """
    name, definition = tidy(construct or ""), tidy(definition or "")
    _check(count, seed, max_similarity, {"construct": name, "definition": definition, "prefix": prefix or ""})
    _check_purpose(prefix, candidates, reversed, map, count or COUNT)
    with refusing():
        rule = Rule(temperature, top_k, top_p)
    sources = {"examples": examples, "candidates": candidates, "exclude": exclude}
    paths = {option: path for option, source in sources.items() if (path := path_of(source))}
    files = Files(path_of(out), path_of(rejected), path_of(map))
    files.check(paths.values(), force)

    columns = ChosenColumns(
        item_column, construct_column, keyed_column, definition_column, candidates_column, exclude_column
    )
    lists = {option: columns.read(option, sources[option], option == next(iter(paths), "")) for option in sources}
    constructs, wanted = constructs_of(name, definition, lists["examples"], lists["candidates"])
    offered, sheet = candidates_of(lists["candidates"], wanted), lists["candidates"].sheet
    excluded = [row.text for row in lists["exclude"].rows.values()]
    if sheet and files.out:
        with refusing("--candidates "):
            check_fits(sheet, files.out.suffix)
    if prefix is None:
        if not any(own.examples or own.definition or (candidates is not None and own.name) for own in constructs):
            raise UserError("say what the items should measure: give --examples FILE or --definition TEXT.")
        encoders.require_extra()
    to_draft = 0 if candidates is not None else count or COUNT
    if (total := to_draft * len(wanted)) > MAX_COUNT:
        raise UserError(f"that makes {total:,} items to draft, and the limit is {MAX_COUNT:,}. Lower --count.")

    models = _Models(pick_device(device), path_of(plugins), trust_code)
    settings: dict[str, Any] = {"method": "prefix" if prefix is not None else "list" if to_draft else "candidates"}
    settings |= {"constructs": wanted, "count": to_draft or count, "reversed": reversed, "seed": seed}
    entries: list[Entry] = []
    dropped: list[Dropped] = []
    if prefix is not None:
        drafter = models.drafter(models.source(model), rule, seed)
        with _progress("Sampling", progress) as advance, refusing():
            items = method.raw(drafter, name, prefix, to_draft, advance)
        settings["prefix"] = prefix
        unused = [
            option for option, given in (sources | {"definition": definition or None}).items() if given is not None
        ]
        warnings = [f"--{option} is not used: --prefix gives raw samples." for option in unused]
    else:
        source = models.source(model) if to_draft else None
        space, keying = models.readers(embedder, judge, constructs)
        plans = {own: method.shares(space.constructs[own], to_draft, reversed) for own in wanted}
        if source:
            drafter = models.drafter(source, rule, seed)
            with _progress("Drafting", progress) as advance, refusing():
                entries, dropped = method.draft(drafter, space, keying, plans, excluded, max_similarity, advance)
            del drafter  # what follows would add to its memory
        else:
            with _progress("Screening", progress) as advance:
                entries, dropped = screen(space, keying, offered, excluded, max_similarity, count, advance)
        items = [entry.item for entry in entries]
        settings |= {"max_similarity": max_similarity, "definition": definition or None}
        settings["definitions"] = {own.name: own.definition for own in constructs if own.definition}
        settings["examples"] = {own.name: own.examples for own in space.constructs.values()}
        warnings = list(_cautions(space, plans, items))
        if others := lists["candidates"].rows.keys() - {one.row for one in offered}:
            warnings.append(f"--construct {name} leaves out the candidates in {rows_named(others)}.")

    settings |= models.record | {f"{role}_sha256": digest() for role, digest in models.digests.items()}
    settings["files"] = {option: {"name": path.name, "sha256": file_digest(path)} for option, path in paths.items()}
    settings |= {"considered": len(items) + len(dropped), "kept": len(items), "warnings": warnings}
    table: tuple[Sequence[str], Sequence[Sequence[object]]] = (Item._fields, items)
    if sheet and (sheet.header or sheet.width > 1):  # a plain list has no columns of its own
        table = beside(sheet, [entry.candidate.row for entry in entries], items)
    notes = [note for own in lists.values() if own.sheet for note in own.sheet.notes]
    drafts = Drafts(items, dropped, settings, warnings, notes, *table)
    settings |= {"rejected": drafts.reasons(), "device": models.device.type, "commit": provenance.commit()}
    settings["versions"] = provenance.versions()
    files.check(paths.values(), force)  # again, as minutes may have passed
    files.write(drafts)
    if files.map:
        from experiments.items.pool_map import map_bytes  # slow to import

        replace(files.map, map_bytes(files.map.suffix, space, entries))
    return drafts


@dataclass
class _Models:
    """Loads models by name, and records which they were."""

    device: torch.device
    plugins: Path | None
    trust_code: bool
    record: dict[str, Any] = field(default_factory=dict)
    # These are taken last: a digest reads into memory even the weights that no item needs.
    digests: dict[str, Callable[[], str]] = field(default_factory=dict)

    def source(self, name: Name) -> Source:
        source = open_source(name, self.plugins, "--model ", trust_code=self.trust_code)
        self.record["model"], self.digests["model"] = os.fspath(name), source.digest
        if not source.run:  # hashing gigabytes takes seconds, and imports leave a core idle. The result is cached.
            threading.Thread(target=source.digest, daemon=True).start()
        return source

    def drafter(self, source: Source, rule: Rule, seed: int) -> Drafter:
        self.record |= asdict(rule)
        if math.isinf(rule.temperature):
            self.record["temperature"] = "inf"  # JSON has no such number
        model = source.load()
        is_bf16 = any(weight.dtype == torch.bfloat16 for weight in model.parameters())
        if is_bf16 and self.device.type == "cpu" and cpu_has_bf16():
            model.to(torch.bfloat16)  # over twice as quick as widening the weights, and samples need no exact logits
        return Drafter(LanguageModel(model, source.tokenizer, source.max_length, self.device), rule, seed)

    def readers(self, embedder: Name, judge: Name | None, constructs: list[Construct]) -> tuple[Space, Keying | None]:
        embed = encoders.SentenceEmbedder(os.fspath(embedder), self.device)
        self.record |= {"embedder": os.fspath(embedder), "judge": None}
        self.digests["embedder"] = embed.digest
        entails = None
        if judge is not None and judge != NO_JUDGE:
            entails = encoders.EntailmentJudge(os.fspath(judge), self.device)
            self.record["judge"], self.digests["judge"] = os.fspath(judge), entails.digest
        space = Space(embed, [with_keyed_examples(entails, construct) for construct in constructs])
        return space, Keying(entails, space) if entails else None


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


def _check_purpose(
    prefix: str | None, candidates: Items | None, reversed_count: int | None, map_file: Name | None, count: int
) -> None:
    if prefix is not None and candidates is not None:
        raise UserError("--prefix drafts items, and --candidates screens those that you have. Give one of them.")
    if prefix is not None and map_file is not None:
        raise UserError("--prefix gives raw samples, which have no map. Leave out --map or --prefix.")
    if reversed_count is None:
        return
    if prefix is not None or candidates is not None:
        raise UserError("--reversed is for drafts from examples or a definition. Leave it out.")
    if not (isinstance(reversed_count, int) and 0 <= reversed_count <= count):
        raise UserError(
            f"--reversed must be a whole number from 0 to --count, which is {count}, not {reversed_count!r}."
        )


def _cautions(space: Space, plans: Mapping[str, Mapping[str, int]], items: Sequence[Item]) -> Iterator[str]:
    found = Counter((item.construct, item.keyed) for item in items)
    for name, plan in plans.items():
        about = f" for {name}" if name else ""
        if not (space.constructs[name].examples or space.constructs[name].definition):
            yield f"the fit{about} is to its name alone. Give --examples or --definition for a better ranking."
        for keyed, share in plan.items():
            if found[name, keyed] < share:
                yield (
                    f"found only {found[name, keyed]} of {terminal.counted(share, f'{keyed} item')}{about}. "
                    "Try more examples, or another --seed or --model. --rejected FILE says what was dropped."
                )


def _progress(title: str, is_shown: bool) -> contextlib.AbstractContextManager[Advance]:
    return terminal.progress(title) if is_shown else contextlib.nullcontext(lambda done, total: None)
