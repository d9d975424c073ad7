"""BART's format: NAME.cfl holds complex64 with the first dimension fastest, and NAME.hdr its sizes."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from mocostream.gadgets.io.staging import Staging
from mocostream.gadgets.messages import Key

DIMENSIONS = 16
KEY_DIMENSIONS = {"contrast": 5, "set": 6, "encoding": 7, "repetition": 10, "phase": 11, "slice": 13}
"""BART calls these TE, COEFF, COEFF2, TIME, TIME2 and SLICE. The first four are x, y, z and the coil."""


def pair(path: Path, suffix: str = "") -> list[Path]:
    return [path.with_name(path.stem + suffix + ending) for ending in (".cfl", ".hdr")]


class BartArray:
    """An array on disk that holds one block of four dimensions for each key, and zeros where none is put."""

    def __init__(
        self,
        files: list[Path],
        staging: Staging,
        block: Sequence[int],
        keys: Sequence[Key],
        notes: Iterable[str],
    ) -> None:
        self._values = {name: sorted({getattr(key, name) for key in keys}) for name in KEY_DIMENSIONS}
        self._block, self._path = tuple(block), staging.path(files[0])
        sizes = [*block, *[1] * (DIMENSIONS - len(block))]
        for name, dimension in KEY_DIMENSIONS.items():
            sizes[dimension] = len(self._values[name])
        lines = ["# Dimensions", " ".join(map(str, sizes))]
        lines += [line for text in notes for line in ("# Warning", ascii(text)[:2000])]
        staging.path(files[1]).write_text("\n".join(lines) + "\n")
        with self._path.open("wb") as file:
            file.truncate(8 * int(np.prod(sizes)))

    def put(self, key: Key, array: np.ndarray) -> None:
        """Store an array whose axes are BART's first four; one that is too small is padded at its ends."""
        block = np.zeros(self._block, "<c8", order="F")
        block[tuple(slice(size) for size in array.shape)] = array
        place = [values.index(getattr(key, name)) for name, values in self._values.items()]
        number = np.ravel_multi_index(place, [len(values) for values in self._values.values()], order="F")
        with self._path.open("r+b") as file:
            file.seek(int(number) * block.nbytes)
            file.write(block.tobytes("F"))
