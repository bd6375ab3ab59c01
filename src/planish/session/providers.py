"""onnxruntime's execution providers, as Planish's targets."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from planish.base.errors import PlanishError
from planish.session.callers import warn

CPU = "CPUExecutionProvider"
TARGETS = {"CUDAExecutionProvider": "cuda", "WebGpuExecutionProvider": "webgpu", CPU: "cpu"}
"""What each of onnxruntime's providers stands for, the fastest first."""
PROVIDERS = {target: provider for provider, target in TARGETS.items()}
_RUNS_NO_MODEL = "AzureExecutionProvider"  # onnxruntime lists it first, and callers pass its list on


def get_available_providers() -> list[str]:
    """The fastest first, since callers pass this list on as it is. So a software GPU is not in it."""
    return [provider for provider in TARGETS if obstacle(provider) is None and not _is_software(provider)]


@cache
def _is_software(provider: str) -> bool:
    from planish.targets import target_named

    return target_named(TARGETS[provider]).is_emulated()


@cache
def obstacle(provider: str) -> str | None:
    """Why this provider cannot run here, if it cannot."""
    if provider == CPU:
        return None
    if provider not in TARGETS:
        return "it has no such target"
    from planish.targets import target_named

    try:
        status = target_named(TARGETS[provider]).status()
    except PlanishError as error:
        return str(error)
    return None if status.startswith("ready") else status


def provider_names(providers: Sequence[Any] | None) -> list[str]:
    """As in onnxruntime, an entry is a name or a pair of a name and options."""
    entries = [providers] if isinstance(providers, str) else providers or ()
    names = (entry if isinstance(entry, str) else entry[0] for entry in entries)
    return [name for name in names if name != _RUNS_NO_MODEL]


def first_usable(providers: Sequence[Any] | None) -> str:
    """The CPU is the last resort."""
    for provider in provider_names(providers):
        if (reason := obstacle(provider)) is None:
            return provider
        warn(f"Planish skips {provider}: {reason}")
    return CPU
