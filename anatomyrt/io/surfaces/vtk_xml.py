"""The arrays of a file in VTK's XML formats, in each encoding that VTK writes."""

import base64
import lzma
import re
import zlib
from dataclasses import dataclass
from typing import Self
from xml.etree import ElementTree

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.io.surfaces.formats import MAX_BYTES


@dataclass(frozen=True)
class XmlFile:
    root: ElementTree.Element
    appended: bytes
    """Need not be text, so it is kept from the XML parser."""

    @classmethod
    def of(cls, data: bytes) -> Self:
        if not (start := re.search(rb"(<AppendedData[^>]*>)\s*_", data)):
            return cls(ElementTree.fromstring(data), b"")
        end = data.rindex(b"</AppendedData>")
        root = ElementTree.fromstring(data[: start.end(1)] + data[end:])
        return cls(root, data[start.end() : end])

    def array(self, element: ElementTree.Element | None) -> Array:
        """Flat. A string is given as its bytes."""
        if element is None:
            raise ValueError("it lacks an array")
        kind = self._type(element.attrib["type"].replace("String", "UInt8"))
        text = (element.text or "").encode()
        if (form := element.attrib["format"]) == "ascii":
            return np.array(text.split(), kind)
        if form == "appended":
            offset = int(element.attrib["offset"])
            others = (int(each.attrib["offset"]) for each in self.root.iterfind(".//*[@offset]"))
            text = self.appended[offset : min((o for o in others if o > offset), default=None)]
        if form != "appended" or self.root.find("AppendedData[@encoding='raw']") is None:
            # The header may be encoded apart from the values, with padding of its own.
            text = b"".join(map(base64.b64decode, re.findall(rb"[^=]+=*", text)))
        return np.frombuffer(self._values(text), kind)

    def _type(self, name: str) -> np.dtype:
        is_big = self.root.get("byte_order") == "BigEndian"
        return np.dtype(name.lower()).newbyteorder(">" if is_big else "<")

    def _values(self, stored: bytes) -> bytes:
        word = self._type(self.root.get("header_type", "UInt32"))
        first = int(np.frombuffer(stored, word, 1)[0])
        if not (compressor := self.root.get("compressor")):
            return np.frombuffer(stored, "u1", first, word.itemsize).tobytes()
        # The count of blocks, their full size, the last one's if it is less, and each packed size.
        _, full, last, *packed = np.frombuffer(stored, word, 3 + first).tolist()
        sizes = [full] * (first - 1) + [last or full]
        if sum(sizes) > MAX_BYTES:
            raise ValueError("it claims an impossible size")
        start, blocks = (3 + first) * word.itemsize, []
        for length, size in zip(packed, sizes, strict=False):
            blocks.append(_inflated(compressor, stored[start : start + length], size))
            start += length
        return b"".join(blocks)


def _inflated(compressor: str, block: bytes, size: int) -> bytes:
    if compressor == "vtkLZ4DataCompressor":
        from vtkmodules.vtkIOCore import vtkLZ4DataCompressor

        lz4 = vtkLZ4DataCompressor()
        lz4.AddObserver("ErrorEvent", lambda *_: None)  # A failure is reported once, by the caller.
        plain = bytes(lz4.Uncompress(block, len(block), size) or b"")
    else:
        is_lzma = compressor == "vtkLZMADataCompressor"
        inflater = lzma.LZMADecompressor() if is_lzma else zlib.decompressobj()
        plain = inflater.decompress(block, size + 1)
        if not inflater.eof:
            raise ValueError("a block is cut short")
    if len(plain) != size:
        raise ValueError("a block has another size")
    return plain
