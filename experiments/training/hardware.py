"""What `accelerator` and `precision` come to on this machine."""

from dataclasses import dataclass

import psutil
import torch

from experiments.common import provenance
from experiments.common.errors import UnusableGPU, UserError, cause
from experiments.common.terminal import counted
from experiments.spec.options import Options

DTYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def gpu_count(options: Options) -> int:
    """The visible GPUs, or 0 to train on the CPU. It does not start CUDA."""
    count = 0 if options.accelerator == "cpu" else torch.cuda.device_count()
    if not count and options.accelerator in ("gpu", "cuda"):
        raise UserError(f"accelerator={options.accelerator}: torch sees no CUDA GPU here. Use accelerator=cpu.")
    if 0 < count < options.per_node:
        raise UserError(f"devices={options.devices}: torch sees only {counted(count, 'GPU')} here. Ask for fewer.")
    return count


def cpu_has_bf16() -> bool:
    """In hardware. Elsewhere torch emulates it, more slowly than fp32."""
    capabilities = torch.cpu.get_capabilities()
    is_allowed = torch.backends.cpu.get_cpu_capability() == "AVX512"  # ATEN_CPU_CAPABILITY can rule it out
    return is_allowed and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def start_gpu() -> None:
    """Counting GPUs only asks the driver. Using one can still fail, if that is too old or the GPU is exclusive."""
    try:
        torch.zeros(1, device="cuda")
    except (RuntimeError, AssertionError) as error:
        raise UnusableGPU(
            f"the GPU cannot be used ({cause(error)}). This torch needs an NVIDIA driver for CUDA "
            f"{torch.version.cuda}, and a GPU that is free: check both with nvidia-smi, or use accelerator=cpu."
        ) from error


def pick_device(name: str) -> torch.device:
    """For a command's --device."""
    gpu = name != "cpu" and torch.cuda.is_available()
    if not gpu and name in ("gpu", "cuda"):
        raise UserError(f"--device {name}: torch sees no CUDA GPU here. Use --device cpu.")
    return torch.device("cuda" if gpu else "cpu")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str

    @classmethod
    def choose(cls, gpu: bool, precision: str, began_in: str | None = None) -> "Hardware":
        """With `auto`, a run goes on as it `began_in` if this device is good at that."""
        device = torch.device("cuda", torch.cuda.current_device()) if gpu else torch.device("cpu")
        if precision == "auto":
            has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False) if gpu else cpu_has_bf16()
            offered = [name for name, has in (("bf16-mixed", has_bf16), ("16-mixed", gpu), ("32-true", True)) if has]
            precision = began_in if began_in in offered else offered[0]
        return cls(device, precision)

    @property
    def gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def name(self) -> str:
        return f"cuda ({torch.cuda.get_device_name(self.device)})" if self.gpu else f"cpu ({provenance.processor()})"

    @property
    def memory(self) -> int:
        """Bytes that a job may count on."""
        if not self.gpu:
            return psutil.virtual_memory().total
        return torch.cuda.mem_get_info(self.device)[0] + torch.cuda.memory_reserved(self.device)

    def autocast(self) -> torch.autocast:
        # With its cache, autocast would keep using the weights of before an update.
        dtype = DTYPES.get(self.precision)
        return torch.autocast(self.device.type, dtype, enabled=dtype is not None, cache_enabled=False)

    def seed_dropout(self, seed: int) -> None:
        """A replayed graph reads the seed afresh too."""
        generator = torch.cuda.default_generators[self.device.index] if self.gpu else torch.default_generator
        generator.manual_seed(seed)

    def synchronize(self) -> None:
        if self.gpu:
            torch.cuda.synchronize(self.device)
