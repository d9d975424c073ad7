"""Where an image's pixels lie in the patient."""

import numpy as np

from mocostream.gadgets.messages import View
from mocostream.gadgets.mrd.records import stated_axes

UNORIENTED = "the raw data gives no orientation, so left, right, front and back are unknown"


def is_oriented(view: View) -> bool:
    """Tell whether the directions that the image needs are at right angles and of unit length."""
    axes = stated_axes(view.head)[: len(view.output.shape)]
    upright = np.allclose(axes @ axes.T, np.eye(len(axes)), atol=1e-2)
    return upright and bool(np.isfinite(view.head["position"]).all())


def patient_axes(view: View) -> np.ndarray:
    """Give the image's x, y and z as rows, in patient coordinates (LPS). Unoriented images are axial."""
    if not is_oriented(view):
        return np.eye(3)
    read, phase, across = stated_axes(view.head)
    read, phase = read / np.linalg.norm(read), phase - read * (read @ phase) / (read @ read)
    phase /= np.linalg.norm(phase)
    normal = np.cross(read, phase)
    return np.stack([read, phase, -normal if normal @ across < 0 else normal])


def voxel_mm(view: View) -> np.ndarray:
    """Give the size of a voxel along x, y and z."""
    return np.array([*view.output.spacing_mm[::-1], view.thickness_mm or 1][:3])


def voxel_to_patient(view: View) -> np.ndarray:
    """Give the (4, 4) matrix from indices x, y, z to mm toward the patient's left, posterior and superior."""
    centre = np.array([*view.output.shape[::-1], 1][:3]) // 2
    affine = np.eye(4)
    affine[:3, :3] = patient_axes(view).T * voxel_mm(view)
    affine[:3, 3] = np.nan_to_num(view.head["position"]) - affine[:3, :3] @ centre
    return affine
