"""List the functions that a 64-bit little-endian shared library exports."""

import mmap
import struct

SECTION = struct.Struct("<4xI16xQQI20x")  # type, offset, size, linked section
SYMBOL = struct.Struct("<IBxH16x")  # name, binding and type, section
SHT_DYNSYM = 11
STT_FUNC = 2


def exported_functions(path):
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
        table, count = struct.unpack_from("<40xQ12xH", image)
        sections = [SECTION.unpack_from(image, table + i * SECTION.size) for i in range(count)]
        _, offset, size, link = next(s for s in sections if s[0] == SHT_DYNSYM)
        strings = sections[link][1]
        return {
            image[strings + name : image.find(b"\0", strings + name)].decode()
            for name, info, section in SYMBOL.iter_unpack(image[offset : offset + size])
            if section != 0 and info & 0xF == STT_FUNC
        }
