description: PROPELLER of the heart, with any number of blades. Alternates the attention network with
  recovery, refines the dense fields against k-space and recovers the image through them.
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
# Give each blade a pose as it arrives, and revise earlier poses by back-trace.
- track_viterbi:
    shift_step: 0.01
    shift_steps: 20
    rotation_step_deg: 2.0
    rotation_steps: 15
    reach: 2
    jump_cost: 0.01
    depth: 8
# Combine each blade's coils, and remove its phase error and the offset of its k-space centre.
- combine_coils
# Give the shots of a beating heart dense fields, by a U-Net that attends to the whole sequence.
- attention:
    matrix: 128
    rounds: 1
    weights: null
# Fit one smooth field a shot to the k-space samples, together with an image.
- refine_fields:
    effort: 1.0
    stiffness: 1.0
    reference: null
# Recover the image through the dense fields found before, from all the shots.
- recover_fields:
    prior: wavelet
    strength: 1.0
    iterations: 6
    cg_steps: 1
    penalty: 0.1
    mixing_rounds: 12
    mixing_threshold: 0.06
    every_state: false
