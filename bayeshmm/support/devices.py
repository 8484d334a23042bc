"""Where work runs on a machine with an accelerator."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax

# States times steps. Below this, launching kernels takes longer than a CPU takes to do the work.
_WORTH_LAUNCHING = 200_000


def placed(work: int) -> AbstractContextManager:
    """Keeps small work on the CPU, unless the user has chosen a device or left the CPU out."""
    if work >= _WORTH_LAUNCHING or jax.config.jax_default_device or jax.default_backend() == "cpu":
        return nullcontext()
    platforms = jax.config.jax_platforms or "cpu"  # JAX_PLATFORMS
    return jax.default_device("cpu") if "cpu" in platforms.split(",") else nullcontext()


def resident[T](arrays: T) -> T:
    """Arrays for a few calls: on an accelerator, or else as they are, since a CPU reads those."""
    return jax.device_put(arrays) if on_accelerator() else arrays


def on_accelerator() -> bool:
    """Whether the code being traced is bound for a GPU or TPU."""
    return current_device().platform != "cpu"


def current_device() -> Any:
    """Where this thread's work runs."""
    chosen = jax.config.jax_default_device
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen
