"""Where training runs: the device, its precision, and this process's place among those of `torchrun`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as distributed
from torch import Tensor

from ffruntime.errors import OptionError


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    rank: int = 0
    processes: int = 1

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def precision(self) -> torch.dtype:
        """bfloat16 only where the hardware computes in it: emulated, it is many times slower than float32."""
        if self.is_cuda:
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = self.device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        return torch.bfloat16 if native else torch.float32

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over the processes, in one exchange."""
        if distributed.is_initialized():
            flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.processes
            distributed.all_reduce(flat)
            for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(part.view(tensor.shape))


@contextmanager
def claim_hardware(name: str | None) -> Iterator[Hardware]:
    """CUDA when present, unless `name` says otherwise. Under `torchrun`, join the other processes."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise OptionError(f"PyTorch has no device {name!r} here. Use --device cpu, or leave the option out.") from None
    if not distributed.is_torchelastic_launched():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        yield Hardware(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Hardware(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
