"""What the operator of a server decides."""

from dataclasses import dataclass
from pathlib import Path

LOOPBACK = "127.0.0.1"
SERVE_PORT = 9002
EXTERNAL_PORT = 9003


@dataclass(frozen=True, kw_only=True)
class Settings:
    chain: str = "rigid"
    """This runs when the client names no chain. It is the operator's own, so it may be a file."""
    overrides: tuple[str, ...] = ()
    device: str = "auto"
    inside_gadgetron: bool = False
    """Gadgetron takes no TEXT from a gadget, and wants failures as ERROR."""
    record: Path | None = None
    max_scans: int = 4
    stall_s: float = 300
    time_limit_s: float = 7200
