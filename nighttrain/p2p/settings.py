"""The `p2p` section of the settings."""

import re
from collections.abc import Callable
from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from nighttrain.common.settings import FUNCTION_NAME, Settings
from nighttrain.common.text import did_you_mean, format_size
from nighttrain.p2p.sizes import GIB, KIB, MIB, doubling, parse_size

Benchmark = Literal["sendrecv", "signal", "collectives"]
Operation = Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast"]
Direction = Literal["one-way", "two-way"]
Pattern = Literal["exchange", "ping-pong"]
Pairs = Literal["auto", "sample", "all"]

BUILT_IN_TRANSPORTS = ("gloo", "nccl", "shm", "cuda")
GPU_TRANSPORTS = ("nccl", "cuda")
DEFAULT_SIZES = (8, KIB, 64 * KIB, MIB, 16 * MIB)
FURTHER_GPU_SIZES = (256 * MIB, GIB)
MAX_CHANNELS = 32
MAX_ITEMS = 1000
MAX_RING_BYTES = 1024 * MIB


def _items(written: object) -> list[str]:
    """A list, one value, or values between commas, without repeats."""
    values = written if isinstance(written, list | tuple) else [written]
    parts = (part.strip() for value in values for part in str(value).split(","))
    items = list(dict.fromkeys(filter(None, parts)))
    if not 0 < len(items) <= MAX_ITEMS:
        raise ValueError(f"may have at most {MAX_ITEMS} items" if items else "must not be empty")
    return items


def _sweep(written: object, parse: Callable[[str], int]) -> list[int]:
    values: set[int] = set()
    for item in _items(written):
        low, is_range, high = item.partition("..")
        values.update(doubling(parse(low), parse(high)) if is_range else [parse(item)])
    return sorted(values)


def _parse_channels(text: str) -> int:
    if not text.strip().isdecimal() or not 1 <= int(text) <= MAX_CHANNELS:
        raise ValueError(f"{text.strip()} is not a number of channels from 1 to {MAX_CHANNELS}")
    return int(text)


def _known_transports(written: object) -> list[str] | None:
    if written is None:
        return None
    names = _items(written)
    for name in names:
        if name not in BUILT_IN_TRANSPORTS and not re.fullmatch(FUNCTION_NAME, name):
            choices, hint = ", ".join(BUILT_IN_TRANSPORTS), did_you_mean(name.lower(), BUILT_IN_TRANSPORTS, cutoff=0.6)
            raise ValueError(f"{name!r} is not a transport.{hint} Choose from {choices}, or module:factory")
    return names


Size = Annotated[int, BeforeValidator(parse_size)]
Sizes = Annotated[list[int], BeforeValidator(lambda written: _sweep(written, parse_size))]
Channels = Annotated[list[int], BeforeValidator(lambda written: _sweep(written, _parse_channels))]


class P2PSettings(Settings):
    transports: Annotated[list[str] | None, BeforeValidator(_known_transports)] = None
    """Any of `gloo`, `nccl`, `shm` and `cuda`, or your own `module:factory`. By default, all that the hardware
    allows."""

    pairs: Pairs = "auto"
    """`sample` measures one pair of ranks within a node and one across nodes, and `all` measures every pair. `auto` is
    the sample, and on real GPUs as many more pairs as it takes for `nccl` and `cuda` to reach every GPU."""

    sizes: Sizes | None = None
    """The message sizes, such as `4096`, `64k` or `1MiB`. The range `4..1GiB` doubles from one end to the other. By
    default 8 B, 1 KiB, 64 KiB, 1 MiB and 16 MiB, and for `nccl` and `cuda` also 256 MiB and 1 GiB as memory allows."""

    directions: Annotated[list[Direction], BeforeValidator(_items)] = Field(default=["one-way", "two-way"])
    """`one-way` times half of a round trip, and `two-way` has both ranks send at once."""

    operations: Annotated[list[Operation], BeforeValidator(_items)] = Field(default=list(get_args(Operation)))
    """The collectives that are measured. Their size is that of the whole array, as in nccl-tests."""

    iterations: int = Field(default=100, ge=1, le=1_000_000)
    """The number of timed messages of each size."""

    warmup: int = Field(default=20, ge=0, le=1_000_000)
    """The number of untimed messages, or signal steps, before the timed ones."""

    bytes_per_size: Size = 128 * MIB
    """Large messages are timed only as often as fits in this many bytes, but at least five times. For `nccl` and
    `cuda`, that is five batches."""

    channels: Channels = Field(default=[1, 4, 32])
    """How many signals each step raises and waits for, from 1 to 32. The range `1..32` doubles like a range of
    sizes."""

    patterns: Annotated[list[Pattern], BeforeValidator(_items)] = Field(default=["exchange", "ping-pong"])
    """In `exchange`, both ranks add to a counter and then wait. In `ping-pong`, they take turns to set it and to
    wait."""

    signal_count: int = Field(default=1000, ge=1, le=10_000_000)
    """The number of timed signals for each pattern and channel count. 1000 signals on four channels take 250 steps."""

    staging_size: Size = 128 * KIB
    """The size of each slot of the `shm` ring, in bytes."""

    depth: int = Field(default=8, ge=1, le=128)
    """The number of slots in each direction of the `shm` and `cuda` rings, which is how far a sender can run ahead."""

    chunk_size: Size | None = None
    """How many bytes `shm` copies before it tells the receiver. The default is 16 KiB, or a whole slot if that is
    less."""

    gpu_staging_size: Size = 16 * MIB
    """The size of each slot of the `cuda` ring, in bytes. A slot is copied and signalled as one chunk."""

    slow_factor: float = Field(default=3.0, gt=1)
    """A link or node is reported as slow when it takes this many times as long as its peers."""

    timeout_s: float = Field(default=60.0, gt=0, le=86_400)
    """Seconds that a rank waits for a peer that makes no progress."""

    @model_validator(mode="after")
    def _rings_can_be_built(self) -> Self:
        if self.chunk_size is not None and self.chunk_size > self.staging_size:
            raise ValueError(
                f"chunk_size ({format_size(self.chunk_size)}) must not exceed "
                f"staging_size ({format_size(self.staging_size)})"
            )
        if self.staging_size * self.depth > MAX_RING_BYTES:
            raise ValueError(f"staging_size × depth must not exceed {format_size(MAX_RING_BYTES)}")
        return self

    @property
    def message_sizes(self) -> list[int]:
        return self.sizes or list(DEFAULT_SIZES)

    @property
    def chunk_bytes(self) -> int:
        return self.chunk_size or min(16 * KIB, self.staging_size)
