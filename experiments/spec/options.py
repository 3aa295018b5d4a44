"""Where and how a command's runs execute. None of this is part of a run's identity."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from experiments.spec.settings import Checked

MAX_PACK = 256
Auto = Literal["auto"]
Word = Annotated[str, Field(pattern=r"^[^\r\n]+$")]  # a line break would end the #SBATCH line


def minutes(time: Any) -> int:
    """A time limit in any of SLURM's forms, rounded up."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?", str(time))
    if not match:
        raise ValueError("give minutes, H:MM:SS or D-HH:MM:SS")
    days, *clock = match.groups()
    parts = [int(part) for part in clock if part is not None]
    hours, mins, seconds = [*parts, 0, 0][:3] if days or len(parts) == 3 else [0, *parts, 0][:3]
    return (int(days or 0) * 24 + hours) * 60 + mins + -(-seconds // 60)


def _lines(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class Slurm(Checked):
    model_config = ConfigDict(strict=False, coerce_numbers_to_str=True)  # a site's file is read as text

    site: Path | None = Field(description="a YAML file of these settings; else $DECOYLAB_SITE")
    partition: Word | None = Field(description="sbatch's --partition")
    account: Word | None = Field(description="sbatch's --account")
    qos: Word | None = Field(description="sbatch's --qos")
    time: Annotated[int, BeforeValidator(minutes)] = Field(ge=1, le=525_600, description="for each job, which requeues")
    memory: Word | None = Field(description="for each node; auto is 8 GB for each process on it")
    cpus: int = Field(ge=1, le=1024, description="for each task")
    gpu_type: Word | None = Field(description="such as a100")
    array_size: int = Field(ge=1, le=1000, description="the most jobs to share the plan among")
    max_parallel: Annotated[int, Field(ge=1, le=1000)] | None = Field(description="the most jobs at once")
    max_array: int = Field(ge=1, le=4_000_000, description="the most jobs that the site allows in an array")
    max_requeues: int = Field(ge=0, le=10_000, description="time limits that one job may outlive")
    setup: Annotated[list[str], BeforeValidator(_lines)] = Field(description="shell lines to run first")
    options: dict[Annotated[str, Field(pattern=r"^[a-z][a-z_-]*$")], Word | bool] = Field(
        description="any other sbatch option: +launcher.options.constraint=ib"
    )
    wait: bool = Field(description="false returns once the jobs are submitted")


class Options(Checked):
    out: Path = Field(description="the folder for runs")
    accelerator: Literal["auto", "cpu", "gpu", "cuda"] = Field(description="auto, cpu or gpu")
    devices: Auto | Annotated[int, Field(ge=1, le=64)] = Field(
        description="DDP ranks on each node; auto is 1, or what srun started"
    )
    nodes: Auto | Annotated[int, Field(ge=1, le=256)] = Field(description="machines; auto is 1, or what srun started")
    workers: Auto | Annotated[int, Field(ge=1, le=128)] = Field(
        description="local processes for a sweep; auto takes the cores, or shares a GPU"
    )
    threads: Auto | Annotated[int, Field(ge=1, le=512)] = Field(description="for each process; auto shares the cores")
    pack: Auto | Annotated[int, Field(ge=1, le=MAX_PACK)] = Field(
        description="runs trained as one model; auto packs small models on a CPU, and what fits on a GPU"
    )
    compile: bool = Field(description="use torch.compile")
    keep: Literal["all", "results", "history"] = Field(
        description="results: no checkpoint or events once a run ends; history: weights at each recorded count too"
    )
    save_seconds: float = Field(ge=0, le=86_400, description="between checkpoints")
    plugins: Path | None = Field(description="a folder with your own models, tasks and experiments")
    redo: bool = Field(description="set existing runs aside and train them again")
    dry_run: bool = Field(description="print the plan and stop")
    launcher: Slurm | None

    @property
    def per_node(self) -> int:
        return 1 if self.devices == "auto" else self.devices

    @property
    def node_count(self) -> int:
        return 1 if self.nodes == "auto" else self.nodes

    @property
    def ranks(self) -> int:
        return self.per_node * self.node_count
