"""Loads an eBPF object that has a section `maps`, and one section for each program. It takes no libbpf or compiler."""

import os
import struct
from contextlib import ExitStack
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

from moorage.enforcer._ebpf.syscalls import Map, Program

_CONSTANT_IS_A_MAP = 0x10


class Loaded:
    """The object's maps by name, and its programs by section."""

    def __init__(self, path: Path) -> None:
        self.maps: dict[str, Map] = {}
        self.programs: dict[str, Program] = {}
        with path.open("rb") as file, ExitStack() as undo:
            undo.callback(self.close)
            self._load(ELFFile(file))
            undo.pop_all()

    def close(self) -> None:
        """Lets go of everything. An attached program and its maps stay in the kernel."""
        for each in (self.maps, self.programs):
            while each:
                os.close(each.popitem()[1].fd)

    def _load(self, elf: ELFFile) -> None:
        symbols, maps = elf.get_section_by_name(".symtab"), elf.get_section_index("maps")
        assert isinstance(symbols, SymbolTableSection)
        for each in symbols.iter_symbols():
            if each.name and each["st_shndx"] == maps:
                shape = struct.unpack_from("<5I", elf.get_section(each["st_shndx"]).data(), each["st_value"])
                self.maps[each.name] = Map(each.name, *shape)
        for section in elf.iter_sections():
            if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR and (code := bytearray(section.data())):
                uses = elf.get_section_by_name(f".rel{section.name}")
                for use in uses.iter_relocations() if isinstance(uses, RelocationSection) else ():
                    code[use["r_offset"] + 1] |= _CONSTANT_IS_A_MAP
                    used = self.maps[symbols.get_symbol(use["r_info_sym"]).name]
                    struct.pack_into("<I", code, use["r_offset"] + 4, used.fd)
                self.programs[section.name] = Program(f"moorage_{section.name}", bytes(code))
