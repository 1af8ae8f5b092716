"""Reads small files that may be missing, empty or odd."""

import re
from contextlib import suppress
from pathlib import Path

from moorage.model.cpusets import CpuSet, parse_cpus


def read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""


def read_number(path: Path) -> int | None:
    """The number in a file, or None. A negative one gives None too: it is how the kernel says that it does not know."""
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text := read(path)) else None


def read_list(path: Path) -> CpuSet:
    with suppress(ValueError):
        return parse_cpus(read(path))
    return 0


def entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(folder.iterdir())
    return []


def numbered(folder: Path, prefix: str) -> dict[int, Path]:
    found = ((re.fullmatch(f"{prefix}([0-9]{{1,4}})", each.name), each) for each in entries(folder))
    return dict(sorted((int(match[1]), each) for match, each in found if match))
