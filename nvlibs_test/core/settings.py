"""What a run's flags decide. Imports nothing heavy, because the plugin always loads it."""

from dataclasses import dataclass, field

# The time limit for starting, planning and compiling, which --nv_timeout does not cover.
SETUP_SECONDS = 1800.0


@dataclass(frozen=True)
class Settings:
    backend: str = "auto"
    options: dict[str, str] = field(default_factory=dict)
    algos: tuple[str, ...] = ()  # Globs; none means every algorithm.
    tolerance: str = "derived"  # Or "upstream".
    seed: int = 0
    repeat: int = 1
    timeout: float | None = None  # Seconds per kernel call; None grows with the problem.
    cuda_device: int = 0
    memory_limit_mb: int = 4096  # For workspace. Negative: that much less than is free.
    reference: str = "auto"  # "cpu" keeps the reference and the comparison off the device.
    in_process: bool = False
    # The back end itself, from cloudpickle. `backend` is then only what messages call it.
    pickled_backend: bytes | None = field(default=None, repr=False)
