"""`mocostream simulate`: write a scan of a moving object, and its truth."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.tools.console import ForceOption

if TYPE_CHECKING:
    import numpy as np

    from mocostream.core.simulation.scan import SimulatedScan

LARGEST_SCAN_BYTES = 8 * 2**30


def command(
    raw: Annotated[Path, typer.Argument(help="The ISMRMRD file to write; the truth goes to NAME.truth.npz.")],
    image: Annotated[
        Path | None, typer.Option(help="The object: a picture, .npy or NIfTI. By default a head or torso.")
    ] = None,
    matrix: Annotated[int, typer.Option(min=16, max=limits.MATRIX)] = 256,
    fov_mm: Annotated[float, typer.Option(min=1, max=2000)] = 240,
    slices: Annotated[int, typer.Option(min=1, max=limits.OPEN_IMAGES)] = 1,
    coils: Annotated[int, typer.Option(min=1, max=limits.COILS)] = 8,
    snr: Annotated[float, typer.Option(min=0, max=1e6, help="Of the tissue; 0 adds no noise.")] = 30,
    sampling: Annotated[
        Literal["blades", "radial", "cartesian"], typer.Option(help="PROPELLER, or a cine scan's states.")
    ] = "blades",
    shots: Annotated[int, typer.Option(min=1, max=limits.SHOTS, help="Blades or motion states.")] = 18,
    lines: Annotated[
        int | None, typer.Option(min=1, max=limits.MATRIX, help="In a shot; by default blades cover k-space.")
    ] = None,
    golden: Annotated[bool, typer.Option("--golden", help="Turn blades by the golden angle.")] = False,
    line_step: Annotated[int, typer.Option(min=1, max=8, help="Acceleration within a blade.")] = 1,
    calibration_lines: Annotated[int, typer.Option(min=0, max=64, help="At each blade's centre.")] = 0,
    oversampling: Annotated[int, typer.Option(min=1, max=4, help="Of the readout.")] = 2,
    motion: Literal["none", "arma", "jerky", "breathing", "heartbeat"] = "jerky",
    shift_px: Annotated[float, typer.Option(min=0, max=1000, help="Largest shift or displacement.")] = 6,
    rotation_deg: Annotated[float, typer.Option(min=0, max=180, help="Largest rotation.")] = 6,
    stray_shot: Annotated[
        list[int] | None, typer.Option(min=0, help="A shot that sees another slice; may be repeated.")
    ] = None,
    phase_errors: Annotated[bool, typer.Option(help="Random phase and k-space centre of each blade.")] = True,
    echo_decay: Annotated[float, typer.Option(min=0, max=10, help="Exponent across a blade.")] = 0.3,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    force: ForceOption = False,
) -> None:
    """Simulate a scan of a moving object."""
    from mocostream.core.simulation.protocol import Protocol
    from mocostream.core.simulation.scan import simulate
    from mocostream.gadgets.io.staging import staged

    protocol = Protocol(
        matrix=matrix,
        fov_mm=fov_mm,
        slices=slices,
        coils=coils,
        snr=snr or None,
        sampling=sampling,
        shots=shots,
        lines=lines,
        golden=golden,
        line_step=line_step,
        calibration_lines=calibration_lines,
        oversampling=oversampling,
        motion=motion,
        shift_px=shift_px,
        rotation_deg=rotation_deg,
        stray_shots=tuple(stray_shot or ()),
        phase_errors=phase_errors,
        echo_decay=echo_decay,
        seed=seed,
    )
    if (
        8 * slices * coils * max(shots * (lines or 0), 2 * matrix) * matrix * oversampling
        > LARGEST_SCAN_BYTES
    ):
        raise Refusal(f"a simulated scan has at most {LARGEST_SCAN_BYTES >> 30} GiB of samples")
    truth = raw.with_suffix(".truth.npz")
    with staged([raw, truth], [image] if image else [], force) as paths:
        save_scan(simulate(protocol, _objects(image, slices, matrix) if image else None), *paths)
    typer.echo(f"wrote {raw} and {truth}")


def save_scan(scan: "SimulatedScan", raw: Path, truth: Path) -> None:
    import numpy as np

    from mocostream.gadgets.io.raw_file import write_raw
    from mocostream.gadgets.io.simulated import simulated_messages

    write_raw(raw, simulated_messages(scan))
    arrays = {
        "image": scan.truth,
        "shift_mm": scan.poses[:, :2],
        "rotation_deg": np.degrees(scan.poses[:, 2]),
    }
    if scan.fields is not None:
        arrays["fields_mm"] = scan.fields
    np.savez_compressed(truth, allow_pickle=False, **arrays)


def _objects(path: Path, slices: int, matrix: int) -> "np.ndarray":
    """The central slices of a file, each filling three quarters of the view."""
    import numpy as np
    from PIL import Image, ImageOps

    from mocostream.core.simulation.scan import fitted
    from mocostream.models.images import is_nifti, read_arrays, read_nifti

    if is_nifti(path):
        stack = read_nifti(path)[0]
    elif path.suffix.lower() in (".npy", ".npz"):
        stack = next(iter(read_arrays(path).values()))
    else:
        with Image.open(path) as picture:
            stack = np.asarray(ImageOps.exif_transpose(picture).convert("F"))
    stack = stack[(0,) * (stack.ndim - 3)].reshape(-1, *stack.shape[-2:])
    if len(stack) < slices:
        raise Refusal(f"{path}: it has {len(stack)} slices, not {slices}")
    chosen = stack[(len(stack) - slices) // 2 :][:slices]
    if not chosen.any((1, 2)).all():
        raise Refusal(f"{path}: a slice is empty")
    return np.stack([fitted(each, matrix) for each in chosen])
