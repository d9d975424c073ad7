"""Input beyond these sizes is refused before anything is allocated. All lie well above clinical use."""

HEADER_BYTES = 16 * 2**20
CHAIN_BYTES = 256 * 2**10
CHAIN_GADGETS = 32
COILS = 256
SAMPLES = 2**15
"""One readout has at most this many."""
MATRIX = 2048
"""An axis has at most this many pixels."""
VOXELS = 2**27
SMALL_IMAGE = 2**20
"""An image with more pixels than this must stay in proportion to its data, by the next two limits."""
PIXELS_PER_SAMPLE = 128
INTERPOLATION = 32
SHOTS = 1024
"""One image has at most this many blades or motion states."""
OPEN_IMAGES = 2048
"""At most this many images have begun and not ended."""
IMAGE_BYTES = 32 * 2**30
"""This bounds the raw data of one image, and likewise its coil maps."""
ENCODINGS = 64
JOURNAL_BYTES = 32 * 2**30
"""This much of a live scan is kept in a temporary file, in case readouts come late."""
