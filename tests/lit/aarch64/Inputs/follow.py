"""follow.py IMAGE BRANCH TARGET THUNKS PADS

Follows the branch at one offset of an image, and checks that it arrives at another, through that
many thunks and landing pads.
"""
import struct
import sys

BTI_C = 0xd503245f
image = open(sys.argv[1], "rb")
place, target, wanted_thunks, wanted_pads = (int(word, 0) for word in sys.argv[2:])


def words(offset: int) -> tuple[int, ...]:
    image.seek(offset)
    return struct.unpack("<3I", image.read(12).ljust(12, b"\0"))


def signed(value: int, bits: int) -> int:
    return (value + 2**(bits - 1)) % 2**bits - 2**(bits - 1)


thunks = pads = 0
while place != target:
    first, second, third = words(place)
    if first & 0x7c000000 == 0x14000000:
        assert signed(first, 26)
        place += 4 * signed(first, 26)
    elif first == BTI_C:
        pads += 1
        place += 4
    else:
        assert (first & 0x9f00001f, second & 0xffc003ff, third) == (
            0x90000010, 0x91000210, 0xd61f0200), f"no thunk at {place:#x}"
        pages = signed((first >> 5 & 0x7ffff) << 2 | first >> 29 & 3, 21)
        place = (place & ~4095) + pages * 4096 + (second >> 10 & 4095)
        thunks += 1
        assert words(place)[0] in (BTI_C, 0xd503233f), f"no landing pad at {place:#x}"
assert (thunks, pads) == (wanted_thunks, wanted_pads), (thunks, pads)
