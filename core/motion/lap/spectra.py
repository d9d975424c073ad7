"""Zero-filled images as registration needs them: real, at any size, and rid of the worst aliasing."""

from mocostream.core.arrays import Array, namespace, ratio, scipy_module
from mocostream.core.fourier import centred, to_image, to_kspace
from mocostream.core.motion.phase import smooth_phase
from mocostream.core.solvers.proximal import shrink_total_variation

COMPLETION_STEPS = 16
TV_WEIGHT = 0.008
"""The weight is for tissue of brightness 1. LAPNet's shipped weights were trained with these two."""


class Spectra:
    """This holds the centre of the k-space of images (image, [z,] y, x), each scaled to a peak of 1.

    A transfer function is the centred spectrum of an image's PSF, and None for a fully sampled image.
    """

    def __init__(self, images: Array, transfer: Array | None, largest: tuple[int, ...]) -> None:
        xp, self._axes = namespace(images), tuple(range(1, images.ndim))
        self._has_phase = images.dtype.kind == "c" and transfer is not None
        if images.dtype.kind == "c" and transfer is None:
            images = abs(images)
        images = ratio(images, abs(images).max(self._axes, keepdims=True))
        self._kspace = centred(to_kspace(images, self._axes), largest).astype(xp.complex64, copy=False)
        self._kspace *= self._kspace[0].size / images[0].size
        self._transfer = None
        if transfer is not None:
            kept = centred(transfer, largest).astype(xp.float32, copy=False)
            middle = centred(kept, (3,) * len(largest))
            self._transfer = ratio(kept, abs(middle).max(self._axes, keepdims=True))

    def transfer(self, shape: tuple[int, ...]) -> Array | None:
        return None if self._transfer is None else centred(self._transfer, shape)

    def real_images(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Return the images at `shape` without their smooth phase, and that phase."""
        kspace = centred(self._kspace, shape)
        phase = smooth_phase(kspace) if self._has_phase else 1
        return (to_image(kspace, self._axes) * phase.conjugate()).real, phase

    def completed(self) -> "Spectra":
        """Fill the gaps in k-space by compressed sensing.

        A few steps of FISTA (Beck and Teboulle, SIAM J. Imaging Sci. 2:183, 2009) lower
        |transfer F (phase x) - kspace|² / 2 + TV_WEIGHT TV(x) over real x >= 0.
        """
        if self._transfer is None:
            return self
        shape, axes, xp = self._kspace.shape[1:], self._axes, namespace(self._kspace)
        fft, ndimage = scipy_module("fft", self._kspace), scipy_module("ndimage", self._kspace)
        start, phase = self.real_images(shape)
        brightness = ratio((start**2).sum(axes, keepdims=True), abs(start).sum(axes, keepdims=True))
        peaks = ndimage.maximum_filter(self._transfer, (1,) + (3,) * len(shape))
        rate = self._transfer.clip(0) / peaks.clip(0.3) ** 2
        wanted = (to_image(rate * self._kspace, axes) * phase.conjugate()).real
        normal = xp.fft.ifftshift(rate * self._transfer, axes)
        images = ahead = start.clip(0)
        for step in range(COMPLETION_STEPS):
            seen = fft.ifftn(normal * fft.fftn(ahead * phase, axes=axes), axes=axes, overwrite_x=True)
            fitted = ahead + wanted - (seen * phase.conjugate()).real
            denoised = shrink_total_variation(fitted, TV_WEIGHT * brightness, step, steps=1, batch=1)
            before, images = images, denoised.clip(0)
            ahead = images + step / (step + 3) * (images - before)
        return Spectra(images, None, shape)
