"""A small file must not demand a large reconstruction."""

from math import prod

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.gadgets.sorting.description import describe_grid


def check_proportion(grid: Grid, output: Grid, samples: int) -> None:
    """Refuse an image that has far more pixels than its `samples`, of one coil, can fill."""
    if prod(grid.shape) > max(limits.SMALL_IMAGE, limits.PIXELS_PER_SAMPLE * samples):
        raise Refusal(
            f"the header asks for an image of {describe_grid(grid)} from only {samples} samples; the limit "
            f"is {limits.PIXELS_PER_SAMPLE} pixels for each sample"
        )
    if prod(output.shape) > max(limits.SMALL_IMAGE, limits.INTERPOLATION * prod(grid.shape)):
        raise Refusal(
            f"the header's reconSpace is {describe_grid(output)}, but the samples resolve "
            f"{describe_grid(grid)}; the limit of interpolation is {limits.INTERPOLATION} times the pixels"
        )
