"""Writing files so that all appear whole or none does, and none takes the place of something precious."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import mkdtemp

from mocostream.core.errors import Refusal

PARTIAL = ".mocostream-partial-"
"""This begins the name of each folder of unfinished files. Only a killed process leaves one behind."""
OWNER_LETTERS = 22


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


def identity(path: Path | str) -> object:
    """This is equal for all names of one file, through symbolic and hard links, even if it is missing."""
    try:
        status = real(path).stat()
    except OSError:
        return real(path)
    return status.st_dev, status.st_ino


def existing_folder(path: Path) -> Path:
    """Give the nearest folder above `path` that exists: files made there can be renamed to `path`."""
    folder = next(parent for parent in real(path).parents if parent.exists())
    if not folder.is_dir():
        raise Refusal(f"{path}: {folder} is not a folder")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise Refusal(f"{path}: there is no permission to write in {folder}")
    return folder


class Staging:
    """This hands out temporary paths, and moves their files into place when its `with` block ends well."""

    def __init__(self, inputs: Iterable[Path | str] = (), force: bool = False, owner: str = "") -> None:
        """The start of `owner` names the temporary folders, for whoever clears up after a killed process."""
        self._inputs = {identity(path) for path in inputs}
        self._force, self._owner = force, owner[:OWNER_LETTERS]
        self._folders: dict[Path, Path] = {}
        self._staged: dict[Path, Path] = {}
        self._obsolete: list[Path] = []

    @property
    def targets(self) -> list[Path]:
        return list(self._staged)

    def check(self, targets: Sequence[Path]) -> None:
        """Refuse targets that could not be written together, or must not be."""
        seen, folders = set(), {folder for target in targets for folder in real(target).parents}
        for target in targets:
            if identity(target) in self._inputs:
                raise Refusal(f"{target} is an input, so it cannot be an output")
            if identity(target) in seen:
                raise Refusal(f"{target} is named for two outputs")
            seen.add(identity(target))
            if real(target) in folders:
                raise Refusal(f"{target} is also the folder of another output")
            existing_folder(target)
            exists = target.exists() or real(target).exists()
            if exists and not real(target).is_file():
                raise Refusal(f"{target} is not a regular file, so it cannot be replaced")
            if exists and not self._force:
                raise Refusal(f"{target} exists; --force replaces it")

    def path(self, target: Path) -> Path:
        """Tell where to write the file that is to become `target`. It has the same suffixes."""
        self.check([target, target] if target in self._staged else [target])
        self._staged[target] = self._temporary(target, f"{len(self._staged)}{''.join(target.suffixes[-2:])}")
        return self._staged[target]

    def remove(self, obsolete: Iterable[Path]) -> None:
        """Let these files of an earlier run go when the new ones arrive."""
        self._obsolete += obsolete

    def _temporary(self, target: Path, name: str) -> Path:
        folder = existing_folder(target)
        if folder not in self._folders:
            self._folders[folder] = Path(mkdtemp(prefix=PARTIAL + self._owner, dir=folder))
        return self._folders[folder] / name

    def __enter__(self) -> "Staging":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self._commit()
        finally:
            for folder in self._folders.values():
                shutil.rmtree(folder, ignore_errors=True)

    def _commit(self) -> None:
        listed = {real(path): path for path in self._obsolete}
        obsolete = [listed[path] for path in listed.keys() - set(map(real, self._staged))]
        self.check([*self._staged, *obsolete])
        moves = [(self._staged[target], real(target)) for target in self._staged]
        with ExitStack() as undo:
            for new, target in moves:
                if target.exists():
                    shutil.copymode(target, new)
                    obsolete.append(target)
            for number, old in enumerate(obsolete):
                undo.callback(old.rename(self._temporary(old, f"old-{number}")).replace, old)
            for new, target in moves:
                target.parent.mkdir(parents=True, exist_ok=True)
                undo.callback(new.rename(target).unlink)
            undo.pop_all()


@contextmanager
def staged(
    targets: Sequence[Path], inputs: Iterable[Path | str] = (), force: bool = False, owner: str = ""
) -> Iterator[list[Path]]:
    """Give a temporary path for each target. All must have been written when the block ends."""
    with Staging(inputs, force, owner) as staging:
        staging.check(targets)
        yield [staging.path(target) for target in targets]
