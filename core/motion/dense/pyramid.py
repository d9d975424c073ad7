"""The stages in which fields are fitted to each kind of scan, from coarse and stiff to fine."""

from dataclasses import dataclass

from mocostream.core.motion.dense.encodings import Samples


@dataclass(frozen=True)
class Stage:
    size: int
    """Pixels along the longest side."""
    nodes: int
    """Of the fields' lattice, along that side."""
    evaluations: int
    variation: float
    """The weight of the template's total variation."""
    tolerance: float = 3
    """A place in a blade counts half where its squared misfit is this many times the mean."""
    initial: bool = False
    """Whether the fields so far are a mere guess, from which no prior or weight is to be learned."""


@dataclass(frozen=True, kw_only=True)
class Pyramid:
    stages: tuple[Stage, ...]
    smoothness: float
    """Of the fields, see `lattice.BendingBasis`."""
    corner: float
    """In steps of k-space, see `level.DataTerm`."""
    known_error: float | None = None
    """Of the model, relative to the tissue, where the template would hide it. By default it is measured."""
    curvature_factor: float = 1
    """Tissue fills only part of the view, so the misfit is this much more curved there than on average."""
    field_size: int = 96
    """Pixels along the longest side of the resulting fields."""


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


def pyramid_for(shot: Samples) -> Pyramid:
    return BLADES if shot.maps is None else STATES if shot.k.shape[-1] == 2 else VOLUMES
