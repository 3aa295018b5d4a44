"""The settings that define an experiment, with their types and limits."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

SIZES = {"full": 400_000, "half": 200_000}
MAX_SIZE = 200_000_000
MAX_N = 1000
MAX_SEED = 2**32 - 1


class Checked(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def size_name(size: Any) -> Any:
    """400000 and 4e5 are `full`, and likewise `half`."""
    if isinstance(size, float) and size.is_integer():
        size = int(size)
    return next((name for name, count in SIZES.items() if count == size), size)


Size = Annotated[Literal["full", "half"] | Annotated[int, Field(ge=1, le=MAX_SIZE)], BeforeValidator(size_name)]
Precision = Literal["auto", "bf16-mixed", "16-mixed", "32-true"]
Beta = Annotated[float, Field(ge=0, lt=1)]


class Component(Checked):
    """A model or a task: its YAML file's name, and its constructor's arguments as attributes."""

    model_config = ConfigDict(extra="allow")
    name: str

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Protocol(Checked):
    name: str
    shuffle: bool = Field(description="a new order in each epoch")
    warmup_targets: int = Field(ge=0, le=10**12, description="answer tokens over which the rate rises")
    cosine_epochs: float = Field(gt=0, le=10**6, description="epochs over which it then falls")
    floor: float = Field(ge=0, le=1, description="the share of the rate that always remains")
    betas: list[Beta] = Field(min_length=2, max_length=2, description="AdamW's two decay rates")
    weight_decay: float = Field(ge=0, le=100, description="on everything but biases")
    clip: Annotated[float, Field(gt=0, le=10**6)] | None = Field(description="the largest gradient norm, or null")
    warmup_steps: int = Field(0, ge=0, le=10**9, description="a warm-up in steps, whatever the task")
    validation: float = Field(0.0, ge=0, le=0.5, description="the share of the training set to hold out")


class Shape(Checked):
    """What sizing needs to know."""

    n: int = Field(
        ge=2, le=MAX_N, description="for addition, two operands and n - 2 decoys; for text, tokens of context"
    )
    size: Size = Field(description="parameters: full (400,000), half (200,000) or a number")


class Extent(Checked):
    """Which runs of a cell are wanted, and how far."""

    epochs: int = Field(ge=1, le=10_000, description="passes over the training set")
    seed: int = Field(ge=0, le=MAX_SEED - 1000, description="the first seed")
    seeds: int = Field(ge=1, le=1000, description="how many seeds, counting up from seed")


class Settings(Checked):
    """All that the runs of one cell share. They differ only in their seed."""

    task: Component
    model: Component
    protocol: Protocol
    n: int
    size: Size | Literal["custom"]  # custom: dials set by hand put the budget out of reach
    batch_size: int = Field(ge=1, le=65_536, description="problems in a step, over all devices")
    lr: float = Field(gt=0, le=10**6, description="the peak learning rate")
    precision: Precision = Field(description="auto is 16 bits on a GPU, 32 on a CPU; bf16-mixed, 16-mixed, 32-true")
    fast: bool = Field(description="false takes no shortcuts, replays no graph and packs no seeds")
    init: str | None = Field(None, description="go on from a hub name, a folder of GPT-2's files, or a run on text")
    tags: dict[str, Any]  # the user's own +key=value

    def flat(self) -> dict[str, Any]:
        """By the names that the command line uses."""
        own = self.model_dump(include=set(Settings.model_fields))
        if self.init is None:
            del own["init"]
        return {key.removesuffix(".name"): value for key, value in flatten(own.pop("tags") | own).items()}


class Cell(Checked):
    """Settings, and what planning worked out from them."""

    settings: Settings
    key: str  # a hash of the identity
    variant: str  # how the settings depart from the defaults for this task, protocol, model, size and n
    params: int
    record: list[int]  # epoch counts that get a result in passing
    source: str  # a hash of the model's and the task's code
    plugins: Path | None
    chance: float | None = None
    inputs: dict[str, str] = {}  # for each setting that names files, a hash of their content
    stored: list[str] = []  # the task's files in each run
    max_length: int | None = None  # that the model is built for, if `init` and not the task says so

    @property
    def title(self) -> str:
        settings = self.settings
        names = dict.fromkeys((settings.task.name, settings.protocol.name))
        unusual = [name for name in names if name not in ("addition", "paper")]
        return " ".join([*unusual, settings.model.name, str(settings.size), f"n={settings.n}", self.variant]).strip()


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def spelt(value: Any) -> str:
    """A value as the command line takes it."""
    if isinstance(value, list):
        return f"[{','.join(map(spelt, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)


def short_name(source: str) -> str:
    """A file's or a model's name, without the folders of the machine that it lay on."""
    path = Path(source)
    if not path.is_absolute():
        return source
    return path.parent.name if path.name.startswith("seed-") else path.name
