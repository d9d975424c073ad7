"""The coil sensitivities S of the SENSE model (Pruessmann et al. 1999)."""

from mocostream.core.arrays import Array, namespace
from mocostream.core.operators.base import LinearMap, LinearOperator


class Sense(LinearOperator):
    """S takes an image (..., *shape) of `axes` axes to coil images (..., channel, *shape).

    `maps` is (..., channel, *shape). Without maps there is one channel of uniform sensitivity.
    """

    def __init__(self, maps: Array | None, axes: int) -> None:
        self._maps, self._channel_axis = maps, -1 - axes

    def forward(self, image: Array, /) -> Array:
        images = namespace(image).expand_dims(image, self._channel_axis)
        return images if self._maps is None else self._maps * images

    def adjoint(self, images: Array, /) -> Array:
        if self._maps is None:
            return images.squeeze(self._channel_axis)
        return (self._maps.conj() * images).sum(self._channel_axis)

    def around(self, middle: LinearMap) -> LinearMap:
        """`middle` must treat all channels alike. It gets one at a time, which saves memory and cache."""
        if self._maps is None:
            return super().around(middle)
        channels = namespace(self._maps).split(
            self._maps, self._maps.shape[self._channel_axis], self._channel_axis
        )
        parts = [
            LinearOperator.around(Sense(channel, -1 - self._channel_axis), middle) for channel in channels
        ]
        return lambda image: sum(part(image) for part in parts)
