"""Image files, with those that Pillow reads but does not write."""

import io
import struct
from typing import Any

from PIL import Image


def saved(image: Image.Image, form: str = "PNG", **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def turned(orientation: int) -> Image.Exif:
    exif = Image.Exif()
    exif[0x112] = orientation
    return exif


def bmp(
    size: tuple[int, int],
    bits: int,
    data: bytes,
    *,
    compression: int = 0,
    table: bytes = b"",
    header: int = 40,
) -> bytes:
    """`table` is a palette or masks. A header of more than 40 bytes has the masks inside it."""
    if header == 12:
        info = struct.pack("<IHHHH", 12, *size, 1, bits) + table
    else:
        colours = len(table) // 4 if bits <= 8 else 0
        info = struct.pack("<IiiHHI12xI4x", header, *size, 1, bits, compression, colours)
        info = (
            info.ljust(header, b"\0") + table if bits <= 8 else (info + table).ljust(header, b"\0")
        )
    return b"BM" + struct.pack("<I4xI", 14 + len(info) + len(data), 14 + len(info)) + info + data
