"""What was understood about a scan is put into words here."""

from collections.abc import Iterable, Iterator

import numpy as np

from mocostream.core.grid import Grid
from mocostream.gadgets.sorting.layout import Layout
from mocostream.gadgets.sorting.positions import CounterRaster, SamplePositions
from mocostream.gadgets.sorting.units import named_units

ANGLE_SOURCES = {
    "trajectory": "from the trajectory",
    "axes": "from read_dir and phase_dir",
    "settings": "from angle_step_deg",
    "none": "none: the readouts are parallel",
}


def sizes(values: Iterable[float]) -> str:
    return " x ".join(f"{value:.5g}" for value in values)


def describe_grid(grid: Grid) -> str:
    return f"{sizes(grid.shape[::-1])} over {sizes(grid.fov_mm[::-1])} mm"


def describe_layout(layout: Layout) -> Iterator[tuple[str, str]]:
    """Give pairs of a topic and a finding."""
    encoding, raster, counting = layout.positions.encoding, layout.raster, layout.counting
    yield "sampling", f"{encoding.axes}D {layout.kind} (the header says {encoding.trajectory!r})"
    yield "positions", _describe_positions(layout.positions)
    yield "angles", ANGLE_SOURCES[layout.positions.angles]
    if not (raster and counting):
        yield "readout", f"{layout.samples} samples"
        return
    oversampling = raster.grid.fov_mm[1] / encoding.recon.fov[:2].max()
    yield "readout", f"{layout.samples} samples, oversampled {oversampling:.3g} times"
    yield "blade", f"{raster.lines} lines on a raster of {describe_grid(raster.grid)}"
    yield "blades counted by", ", ".join(counting.counters) or "their direction alone"
    yield "blades promised", f"{counting.expected} in an image" if counting.expected else "not by the header"


def _describe_positions(positions: SamplePositions) -> str:
    raster = positions.raster
    if isinstance(raster, CounterRaster):
        return "from center_sample" + f" and the line counter, centre {raster.centre_line}" * bool(
            raster.line_step
        )
    names = [
        name
        for name, unit in named_units(positions.encoding).items()
        if np.allclose(unit[:2], raster[:2], 1e-3, 0)
    ]
    return (
        f"from the trajectory, in {names[0] if names else 'its own unit'} ({1000 * raster[0]:.6g} cycles/m)"
    )
