"""The tissues of a head, and the echoes that a turbo-spin-echo sequence draws from each."""

from typing import Literal, NamedTuple

import numpy as np

Contrast = Literal["t2", "flair", "t1", "pd"]

TISSUES = FLUID, GREY, WHITE, MUSCLE, FAT = range(5)
PROTON_DENSITY = np.array([1, 0.82, 0.69, 0.72, 0.95])
T1_MS = np.array([4200, 1400, 900, 1250, 380])
T2_MS = np.array([1800, 100, 72, 45, 120])
"""These are round values, typical of 3 T. They are used at every field strength."""

REPETITION_MS: dict[Contrast, float] = {"t2": 4500, "flair": 9000, "t1": 700, "pd": 3000}


class Preparation(NamedTuple):
    """This is what sets the longitudinal magnetisation before an echo train."""

    contrast: Contrast
    repetition_ms: float

    @property
    def inversion_ms(self) -> float | None:
        """FLAIR excites when the fluid, in its steady state, passes through zero."""
        if self.contrast != "flair":
            return None
        return float(T1_MS[FLUID] * np.log(2 / (1 + np.exp(-self.repetition_ms / T1_MS[FLUID]))))

    def magnetisation(self, rested_ms: float) -> np.ndarray:
        """Return the (tissue,) magnetisation that is excited, `rested_ms` after it was last saturated."""
        inverted = 0 if self.inversion_ms is None else 2 * np.exp(-self.inversion_ms / T1_MS)
        return PROTON_DENSITY * (1 - inverted + np.exp(-rested_ms / T1_MS) * (1 if np.any(inverted) else -1))


def echo_amplitudes(echoes: int, spacing_ms: float, refocusing_deg: float) -> np.ndarray:
    """Return the (tissue, echo) amplitudes of a CPMG train that starts from a magnetisation of 1.

    The method is the extended phase graph (Weigel, JMRI 41:266, 2015). Under the CPMG condition every state
    is real, and only the odd orders of dephasing are occupied when a pulse plays; entry n holds order 2n + 1.
    """
    flip = np.radians(refocusing_deg)
    kept, swapped, tipped = np.cos(flip / 2) ** 2, np.sin(flip / 2) ** 2, np.sin(flip)
    pulse = np.array(
        [[kept, swapped, tipped], [swapped, kept, -tipped], [-tipped / 2, tipped / 2, np.cos(flip)]]
    )
    half_t2_decay, t1_decay = np.exp(-spacing_ms / 2 / T2_MS), np.exp(-spacing_ms / T1_MS)
    states = np.zeros((3, echoes + 1, len(TISSUES)))  # dephasing, rephasing and longitudinal
    states[0, 0] = half_t2_decay
    amplitudes = np.empty((len(TISSUES), echoes))
    for echo in range(echoes):
        dephasing, rephasing, stored = np.tensordot(pulse, states, 1)
        amplitudes[:, echo] = rephasing[0] * half_t2_decay
        states[0] = np.concatenate([rephasing[:1], dephasing[:-1]]) * half_t2_decay**2
        states[1, :-1] = rephasing[1:] * half_t2_decay**2
        states[2] = stored * t1_decay
    return amplitudes
