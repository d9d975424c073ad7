"""Numbers for images that leave one by one, in whichever order they are finished."""

from collections import Counter, defaultdict
from itertools import count

from mocostream.gadgets.messages import Header, Image, Key, Series

LARGEST = 2**16 - 1
"""An image's header has 16 bits for its number."""


class ImageNumbers:
    """This counts each series from 1 in the order of the keys, as a file does, by the header's limits.

    An image that is sent again keeps its number. Previews do not replace each other, so they count on.
    Where the header promises too few images, the numbers still differ.
    """

    def __init__(self, header: Header) -> None:
        self._sizes = [
            len(header.root.findall("encoding")),
            *(_stated_count(header, counter) for counter in Key._fields[1:]),
        ]
        self._numbers: dict[Series, dict[Key, int]] = defaultdict(dict)
        self._taken: dict[Series, set[int]] = defaultdict(set)
        self._previews = Counter[Key]()

    def __call__(self, image: Image) -> int:
        key, numbers, taken = image.key, self._numbers[image.series], self._taken[image.series]
        rank = 0
        if image.series == Series.PREVIEW:
            rank = self._previews[key]
            self._previews[key] += 1
        elif key in numbers:
            return numbers[key]
        self._sizes = [max(size, value + 1) for size, value in zip(self._sizes, key, strict=True)]
        for size, value in zip(self._sizes, key, strict=True):
            rank = rank * size + value
        numbers[key] = next(number for number in count(rank % LARGEST + 1) if number not in taken)
        taken.add(numbers[key])
        return numbers[key]


def _stated_count(header: Header, counter: str) -> int:
    maxima = header.root.iterfind(f"encoding/encodingLimits/{counter}/maximum")
    texts = [(maximum.text or "").strip()[:5] for maximum in maxima]
    return 1 + max((int(text) for text in texts if text.isdecimal()), default=0)
