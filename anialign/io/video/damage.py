"""FFmpeg's demuxers pass over some damage in silence. These checks find it by a container's sizes and checksums."""

import zlib
from pathlib import Path
from typing import BinaryIO

import av

from anialign.errors import BadMedia

ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
ASF_PACKET_START, FLV_TAG_TYPES = b"\x82", (8, 9, 18)
MATROSKA_SEGMENT, MATROSKA_CLUSTER = 0x08538067, 0x0F43B675
# Each size of a transport stream's packets, with the place of the byte that marks them.
TRANSPORT_PACKETS, SYNC_BYTE = {188: 0, 192: 4, 204: 0}, b"G"
REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def damaged(path: Path) -> BadMedia:
    return BadMedia(f"{path}: it is cut short or damaged. Copy or export it again.")


def is_whole(path: Path, stream: av.VideoStream, packets: int) -> bool:
    """Return whether a file passes its container's checks. `packets` counts the stream's packets that FFmpeg found."""
    size, container = path.stat().st_size, stream.container.format.name.split(",")[0]
    if container in ("avi", "mov") and any(entry.pos + entry.size > size for entry in stream.index_entries):
        return False
    if container == "avi" and sum(entry.size > 0 for entry in stream.index_entries) > packets:
        return False
    walks = {
        "apng": _ends_as_png,
        "asf": _asf_in_step,
        "avi": _riff_fits,
        "flv": _tags_fit,
        "matroska": _elements_fit,
        "mpegts": _packets_in_step,
        "ogg": _pages_check_out,
    }
    with path.open("rb") as file:
        return container not in walks or walks[container](file, size)


def _ends_as_png(file: BinaryIO, end: int) -> bool:
    file.seek(max(end - 4096, 0))
    return b"IEND" in file.read()


def _riff_fits(file: BinaryIO, end: int) -> bool:
    # A writer that cannot seek leaves the size with every bit set.
    return int.from_bytes(file.read(8)[4:], "little") % 0xFFFFFFFF <= end


def _asf_in_step(file: BinaryIO, end: int) -> bool:
    """Return whether a WMV file has as many packets as its header says, which all start alike."""
    header = file.read(min(int.from_bytes(file.read(24)[16:], "little"), end))
    properties = header.partition(ASF_FILE_PROPERTIES)[2]
    count, size = (int.from_bytes(properties[part], "little") for part in (slice(40, 48), slice(76, 80)))
    first, starts = len(header) + 50, set()
    if first + count * size > end:
        return False
    for number in range(min(count, end)):
        file.seek(first + number * size)
        starts.add(file.read(1) == ASF_PACKET_START)
    return len(starts) < 2


def _tags_fit(file: BinaryIO, end: int) -> bool:
    """Return whether an FLV file's tags follow one another to its end."""
    place = 13
    while place < end:
        file.seek(place)
        tag = file.read(4)
        if tag[0] not in FLV_TAG_TYPES:
            return False
        place += 15 + int.from_bytes(tag[1:])
    # The last four bytes only repeat a size.
    return place - 4 <= end


def _packets_in_step(file: BinaryIO, end: int) -> bool:
    """Return whether a transport stream is made of whole packets."""

    def in_step(size: int, place: int) -> bool:
        file.seek(0)
        return not any(part[place::size].strip(SYNC_BYTE) for part in iter(lambda: file.read(4096 * size), b""))

    return any(end % size == 0 and in_step(size, place) for size, place in TRANSPORT_PACKETS.items())


def _pages_check_out(file: BinaryIO, end: int) -> bool:
    """Return whether every page of an Ogg file has its checksum. FFmpeg would drop a page that does not."""
    while file.tell() < end:
        header = file.read(27)
        sizes = file.read(header[-1])
        page = header[:22] + bytes(4) + header[26:] + sizes + file.read(sum(sizes))
        # Ogg's CRC is zlib's with the bits in the other order, and none inverted.
        checksum = zlib.crc32(page.translate(REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
        if not header.startswith(b"OggS") or checksum.to_bytes(4).translate(REVERSED_BITS) != header[22:26]:
            return False
    return True


def _elements_fit(file: BinaryIO, end: int) -> bool:
    """Return whether a Matroska file's elements follow one another to its end.

    FFmpeg would skip to the next sound cluster.
    """
    while file.tell() < end:
        (name, name_bytes), (size, size_bytes) = _number(file), _number(file)
        # A live recording states no size for its segment and its clusters.
        stated = size != 128**size_bytes - 1
        if name_bytes > 4 or size_bytes > 8 or file.tell() + size * stated > end:
            return False
        if name == MATROSKA_SEGMENT and stated:
            end = file.tell() + size
        elif name not in (MATROSKA_SEGMENT, MATROSKA_CLUSTER):
            file.seek(size, 1)
    return True


def _number(file: BinaryIO) -> tuple[int, int]:
    """Read an EBML number, and return it with its length in bytes. Its leading zeros tell that length."""
    first = file.read(1)
    length = 9 - int.from_bytes(first).bit_length()
    return int.from_bytes(first + file.read(length - 1)) % 128**length, length
