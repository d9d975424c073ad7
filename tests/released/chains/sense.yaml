description: 'Any trajectory, without motion correction: PROPELLER, radial, spiral, and Cartesian in 2D
  or 3D, also accelerated. Finds the coil maps from the data and recovers the image.'
gadgets:
# Mix the coils so that their noise is independent and of variance 1.
- whiten_noise
# Sort readouts into shots and images, however their producer wrote them.
- accumulate_shots:
    shot: auto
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
# Find the gradient delay of radial spokes from where they cross, and correct position and phase.
- correct_gradient_delay
# Fit smooth coil maps, together with a coarse image, to the centre of k-space of all an image's shots.
- estimate_maps:
    matrix: 48
# Recover the image by ADMM with conjugate gradients, undoing the rigid motion found before.
- recover:
    prior: wavelet
    strength: 1.0
    iterations: 30
    cg_steps: 2
    penalty: 0.03
