"""The stages in which fields are fitted to each kind of scan, from coarse and stiff to fine.

All numbers were set by trial on simulated scans.
"""

from dataclasses import dataclass, replace

from mocostream.core.grid import Grid
from mocostream.core.shots import ShotKind


@dataclass(frozen=True)
class Stage:
    size: int
    """The template has this many pixels along the longest side."""
    nodes: int
    """The lattice of the fields has this many nodes along that side."""
    evaluations: int
    variation: float
    """This weighs the template's total variation against the variance of a sample."""
    tolerance: float = 3
    """A place in a blade counts half where its squared misfit is this many times the mean."""
    initial: bool = False
    """If so, the fields so far are a mere guess, from which no prior or weight is learned."""


@dataclass(frozen=True, kw_only=True)
class Pyramid:
    stages: tuple[Stage, ...]
    smoothness: float
    """The variance of the fields falls with this power, see `BendingBasis`."""
    corner: float
    """Samples within this many steps of the centre of k-space count for less."""
    known_error: float | None = None
    """The model errs by this share of the tissue, where the template would hide it. Else it is measured."""
    curvature_factor: float = 1
    """Tissue fills only part of the view, so the misfit is this much more curved there than on average."""
    field_size: int = 96
    """The resulting fields have this many pixels along the longest side."""


# A vessel that flashes would catch a coarse field, so early stages ignore what disagrees. A beating heart
# disagrees until its field is found, so late stages do not.
BLADES = Pyramid(
    stages=(
        Stage(32, 8, 14, 10, initial=True),
        Stage(64, 12, 15, 20),
        Stage(64, 20, 15, 20),
        Stage(128, 33, 12, 40, tolerance=50),
        Stage(128, 33, 18, 40, tolerance=50),
    ),
    smoothness=2,
    corner=6,
)
REGISTERED_BLADES = replace(
    BLADES,
    stages=(
        Stage(32, 8, 9, 10, initial=True),
        Stage(64, 12, 10, 20),
        Stage(64, 20, 12, 20),
        Stage(128, 33, 16, 40, tolerance=50),
    ),
)
"""Fields from a registration need half the evaluations."""
STATES = Pyramid(
    stages=(Stage(32, 12, 20, 5, initial=True),) * 2 + (Stage(64, 20, 25, 10),) * 3,
    smoothness=3.5,
    corner=8,
)
# With so few samples, the total variation is what ties the states together. It starts strong, where the
# cost falls quickly, and ends weak, where it biases the fields least.
VOLUMES = Pyramid(
    stages=(
        Stage(48, 12, 25, 50, initial=True),
        Stage(48, 12, 40, 20),
        Stage(48, 12, 60, 10),
        Stage(64, 12, 60, 12),
    ),
    smoothness=4,
    corner=2,
    known_error=0.13,
    curvature_factor=6,
    field_size=48,
)


def pyramid_for(kind: ShotKind, grid: Grid, is_registered: bool = False) -> Pyramid:
    if kind.is_blade:
        return REGISTERED_BLADES if is_registered else BLADES
    return STATES if len(grid.shape) == 2 else VOLUMES
