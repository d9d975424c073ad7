description: PROPELLER with the multi-resolution Viterbi grid search that mocostream grew from, at its
  published settings. It is slower and less exact than the rigid chain, and is kept for comparison.
gadgets:
# Mix the coils so that their noise is independent and of variance 1.
- whiten_noise
# Sort readouts into shots and images, however their producer wrote them.
- accumulate_shots:
    shot: blade
    angle_step_deg: null
    angle_sign: 1
    first_angle_deg: 0.0
    blade_counter: auto
    trajectory_scale: null
    fourier_sign: -1
    shift_applied: true
    wait_for_end: false
# Crop the readouts of blades and Cartesian scans to the field of view.
- remove_oversampling
# Replace the coils by their principal components, found from an image's first shot.
- compress_coils:
    loss: 0.001
    min_channels: 8
    max_channels: 256
# Divide out the signal's exponential decay across each blade, which would mimic rotation.
- equalise_echoes
# Fill in the lines that a blade skipped or lost, from its coils.
- unfold_blades
# Combine each blade's coils, and remove its phase error and the offset of its k-space centre.
- combine_coils
# Alternate a short recovery with a Viterbi search on a lattice that halves at each stage.
- search_grid:
    stages: 7
    shift_step_px: 2.0
    rotation_step_deg: 2.0
    steps: 10
    reach: 2
    iterations: 5
    strength: 30.0
# Recover the image by ADMM with conjugate gradients, undoing the rigid motion found before.
- recover:
    prior: wavelet
    strength: 1.0
    iterations: 30
    cg_steps: 2
    penalty: 0.1
