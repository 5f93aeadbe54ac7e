"""The options of a worker, and the addresses at which clients find workers."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..report import OptionError, excerpt
from .checks import MAX_THREADS, parse_size, require_between
from .declare import option, option_group

_ADDRESS = re.compile(r"(?:\[([\w:.%]+)\]|([\w.-]+)):(\d{1,5})", re.ASCII)


class Address(NamedTuple):
    """Where a worker listens."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def worker_addresses(given: str | Sequence[str]) -> list[Address]:
    """Read the values of --rpc, each of which may list several workers."""
    values, addresses = [given] if isinstance(given, str) else given, []
    for text in (each.strip() for value in values for each in str(value).split(",")):
        if not (found := _ADDRESS.fullmatch(text)) or not 0 < int(found[3]) < 65536:
            raise OptionError(
                f"--rpc takes HOST:PORT, such as 192.168.1.5:50052, and got {excerpt(text)}."
            )
        if (address := Address(found[1] or found[2], int(found[3]))) in addresses:
            raise OptionError(f"--rpc names {address} twice.", "Leave one out.")
        addresses.append(address)
    return addresses


@option_group
class WorkerOptions:
    """Where a worker listens, and how much of its machine it offers."""

    host: str = option(
        "-H --host ADDRESS",
        "Where to listen. Anyone who can reach it can run code here.",
        default="127.0.0.1",
    )
    port: int = option("-p --port N", "The port to listen on. 0: any that is free.", default=50052)
    threads: int | None = option(
        "-t --threads N", "CPU threads. Default: one for each physical core."
    )
    max_memory: str | None = option(
        "--max-memory SIZE", "The most of each device to offer a model. Default: what is free."
    )

    def __post_init__(self) -> None:
        if not self.host.strip():  # a socket would take that for every address
            raise OptionError("--host is empty.", "Give an address, or leave the option out.")
        require_between("The port", self.port, 0, 65535)
        require_between("The number of threads", self.threads, 1, MAX_THREADS)
        require_between("--max-memory", self.max_bytes, 1_000_000, 1 << 62)

    @property
    def max_bytes(self) -> int | None:
        return None if self.max_memory is None else parse_size("--max-memory", self.max_memory)
