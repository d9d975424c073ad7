"""`mocostream simulate`: write a scan of a moving object, and its truth."""

from dataclasses import fields
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.tools.console import ForceOption

if TYPE_CHECKING:
    import numpy as np

    from mocostream.core.simulation.protocol import Protocol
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
    motion: Literal[
        "none", "arma", "jerky", "restless", "between_passes", "breathing", "heartbeat", "free_breathing"
    ] = "jerky",
    shift_px: Annotated[float, typer.Option(min=0, max=1000, help="Largest shift or displacement.")] = 6,
    rotation_deg: Annotated[float, typer.Option(min=0, max=180, help="Largest rotation.")] = 6,
    stray_shot: Annotated[
        list[int] | None, typer.Option(min=0, help="A shot that sees another slice; may be repeated.")
    ] = None,
    phase_errors: Annotated[bool, typer.Option(help="Random phase and k-space centre of each blade.")] = True,
    echo_decay: Annotated[float, typer.Option(min=0, max=10, help="Exponent across a blade.")] = 0.3,
    contrast: Annotated[
        Literal["t2", "flair", "t1", "pd"] | None,
        typer.Option(help="Scan a head or torso of tissues at 3 T, with echo trains, fat and loop coils."),
    ] = None,
    nod_deg: Annotated[float, typer.Option(min=0, max=30, help="Largest nod of that head.")] = 0,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Another setting of the protocol; may be repeated."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    force: ForceOption = False,
) -> None:
    """Simulate a scan of a moving object."""
    if motion == "free_breathing":
        return _free_breathing(locals())

    from mocostream.core.simulation.scan import simulate
    from mocostream.gadgets.io.staging import staged

    protocol = _protocol(
        settings or [],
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
        contrast=contrast,
        nod_deg=nod_deg,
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


def _free_breathing(given: dict[str, Any]) -> None:
    """Write a continuous scan, from the options of `command`. Its slices are partitions."""
    import numpy as np

    from mocostream.core.simulation.continuous import simulate_continuous
    from mocostream.core.simulation.continuous_protocol import ContinuousProtocol
    from mocostream.gadgets.io.continuous import continuous_messages
    from mocostream.gadgets.io.raw_file import write_raw
    from mocostream.gadgets.io.staging import staged

    changed = {
        name for name, each in signature(command).parameters.items() if given[name] not in (each.default, [])
    }
    options = {name: given[name] for name in ("matrix", "coils", "seed", *({"fov_mm", "lines"} & changed))}
    options |= {"snr": given["snr"] or None, "partitions": given["slices"]}
    options["sampling"] = "cartesian" if given["sampling"] == "cartesian" else "radial"
    if unused := changed - {*options, "raw", "slices", "motion", "golden", "settings", "force"}:
        raise Refusal(f"--{min(unused).replace('_', '-')} does not apply to free breathing")
    protocol = ContinuousProtocol(**_with_settings(ContinuousProtocol, given["settings"] or [], options))
    rows = max(protocol.lines, protocol.matrix * protocol.fineness**3) * protocol.partitions
    if 16 * protocol.coils * protocol.matrix * rows > LARGEST_SCAN_BYTES:
        raise Refusal(f"a simulated scan has at most {LARGEST_SCAN_BYTES >> 30} GiB of samples")
    raw, truth = given["raw"], given["raw"].with_suffix(".truth.npz")
    with staged([raw, truth], [], given["force"]) as paths:
        scan = simulate_continuous(protocol)
        write_raw(paths[0], continuous_messages(scan))
        np.savez_compressed(
            paths[1],
            image=scan.truth,
            moving=scan.moving,
            time_s=scan.seconds,
            breathing_mm=scan.breathing_mm,
        )
    typer.echo(f"wrote {raw} and {truth}")


def _protocol(settings: list[str], **options: Any) -> "Protocol":
    from mocostream.core.simulation.protocol import Protocol

    options = _with_settings(Protocol, settings, options)
    return Protocol.scanner(**options) if options["contrast"] else Protocol(**options)


def _with_settings(protocol: type, settings: list[str], options: dict[str, Any]) -> dict[str, Any]:
    """Add the NAME=VALUE settings of a protocol's fields to the options, which they may not repeat."""
    import yaml
    from pydantic import TypeAdapter, ValidationError

    kinds: dict[str, Any] = {
        field.name: field.type for field in fields(protocol) if field.name not in options
    }
    for name, _, text in (setting.partition("=") for setting in settings):
        if name not in kinds:
            raise Refusal(f"--set {name}: the settings are {', '.join(kinds)}")
        try:
            options[name] = TypeAdapter(kinds[name]).validate_python(yaml.safe_load(text))
        except (ValidationError, yaml.YAMLError) as error:
            reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else "it cannot be read"
            raise Refusal(f"--set {name}={text}: {reason}") from error
    return options


def save_scan(scan: "SimulatedScan", raw: Path, truth: Path) -> None:
    import numpy as np

    from mocostream.gadgets.io.raw_file import write_raw
    from mocostream.gadgets.io.simulated import simulated_messages

    write_raw(raw, simulated_messages(scan))
    arrays = {
        "image": scan.truth,
        "shift_mm": scan.poses[:, :2],
        "rotation_deg": np.degrees(scan.poses[:, 2]),
        "head_shift_mm": scan.head_poses[..., :3],
        "head_rotation_deg": np.degrees(scan.head_poses[..., 3:]),
        "time_s": scan.schedule.start_s,
        "brain": scan.brain,
    }
    if scan.fields is not None:
        arrays["fields_mm"] = scan.fields
    np.savez_compressed(truth, allow_pickle=False, **arrays)


def _objects(path: Path, slices: int, matrix: int) -> "np.ndarray":
    """Give the central slices of a file, each filling three quarters of the view."""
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
