description: Undersampled motion states (the phase counter), radial or Cartesian, in 2D or 3D. Registers
  the states with LAPNet, refines the fields against k-space and recovers the first state from all the
  data.
gadgets:
# Mix the coils so that their noise is independent and of variance 1.
- whiten_noise
# Sort readouts into shots and images, however their producer wrote them.
- accumulate_shots:
    shot: state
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
# Find the gradient delay of radial spokes from where they cross, and correct position and phase.
- correct_gradient_delay
# Fit smooth coil maps, together with a coarse image, to the centre of k-space of all an image's shots.
- estimate_maps:
    matrix: 48
# Give each shot a dense field as it arrives, by LAPNet on tapered patches of k-space.
- lapnet:
    matrix: 64
    rounds: 0
    weights: null
# Fit one smooth field a shot to the k-space samples, together with an image.
- refine_fields:
    effort: 1.0
    stiffness: 1.0
    reference: null
# Recover the image through the dense fields found before, from all the shots.
- recover_fields:
    prior: total_variation
    strength: 1.0
    iterations: 12
    cg_steps: 3
    penalty: 0.01
    mixing_rounds: 12
    mixing_threshold: 0.06
    every_state: false
