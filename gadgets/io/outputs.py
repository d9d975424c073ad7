"""Which files a run is to write, and in which format."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.results import Results
from mocostream.gadgets.io.staging import Staging, existing_folder

IMAGE_FORMATS = {
    ".h5": "mrd",
    ".hdf5": "mrd",
    ".mrd": "mrd",
    ".nii": "nifti",
    ".nii.gz": "nifti",
    ".cfl": "cfl",
    ".dcm": "dicom",
    "": "dicom",
}
"""The ending of a name picks the module of `formats` that writes it. DICOM goes into a folder."""


def image_format(path: Path) -> str:
    ending = "".join(path.suffixes[-2:]) if path.suffix.lower() == ".gz" else path.suffix
    if ending.lower() not in IMAGE_FORMATS or str(path) == "-":
        raise Refusal(
            f"{path}: the name says no format; end it in .h5 (ISMRMRD), .nii or .nii.gz (NIfTI), "
            ".cfl (BART), or .dcm or nothing (a folder of DICOM files)"
        )
    return IMAGE_FORMATS[ending.lower()]


def kspace_format(path: Path) -> str:
    kind = IMAGE_FORMATS.get(path.suffix.lower())
    if kind not in ("mrd", "cfl"):
        raise Refusal(f"{path}: end the name of k-space in .h5 (ISMRMRD) or .cfl (BART)")
    return f"kspace_{kind}"


@dataclass(frozen=True)
class Outputs:
    """These are the files wanted of a run; each is optional."""

    images: Path | None = None
    """Its name says whether it is ISMRMRD, NIfTI, BART's format or a folder of DICOM files."""
    motion: Path | None = None
    """This CSV file has the pose and weight of each shot."""
    fields: Path | None = None
    """This NumPy file has the displacement fields."""
    report: Path | None = None
    """This is one HTML page."""
    kspace: Path | None = None
    """The motion-corrected samples go into ISMRMRD raw data or BART's arrays."""
    signal: Path | None = None
    """This CSV file has the breathing and the heartbeat of a gated scan."""

    def _writers(self) -> list[tuple[ModuleType, Path]]:
        """Only the formats in use are imported. Each has `write`; those of several files have `claims`."""
        images = image_format(Path(self.images)) if self.images else ""
        kspace = kspace_format(Path(self.kspace)) if self.kspace else ""
        names = (images, "poses", "fields", "report", kspace, "signal")
        return [
            (import_module(f"{__package__}.formats.{name}"), Path(path))
            for name, path in zip(names, astuple(self), strict=True)
            if path
        ]

    def named(self) -> list[Path]:
        return [Path(path) for path in astuple(self) if path]

    def claims(self) -> list[Path]:
        """Give the files that are known, before any data is read, to be written or removed."""
        return [
            claimed
            for writer, path in self._writers()
            for claimed in (writer.claims(path) if hasattr(writer, "claims") else [path])
        ]

    def write(self, results: Results, staging: Staging) -> None:
        staging.remove(path for path in self.claims() if path.exists())
        for writer, path in self._writers():
            try:
                writer.write(results, path, staging)
            except (OSError, Refusal) as error:
                raise Refusal(f"cannot write {path}: {str(error).splitlines()[0]}") from error


def prepare(wanted: Iterable[Outputs], staging: Staging, job: str = "") -> Results:
    """Refuse outputs that cannot be written, and give the collector of what they need."""
    wanted = list(wanted)
    claims = [path for outputs in wanted for path in outputs.claims()]
    if not claims:
        raise Refusal("no output is named; give one with -o, or end the chain with the gadget export")
    staging.check(claims)
    keep_fields = any(outputs.fields or outputs.report for outputs in wanted)
    return Results(existing_folder(claims[0]), keep_fields=keep_fields, job=job)
