description: ''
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
# Divide out the signal's exponential decay across each blade, which would mimic rotation.
- equalise_echoes
# Combine each blade's coils, and remove its phase error and the offset of its k-space centre.
- combine_coils
# Give each shot a dense field as it arrives, by Local All-Pass registration. It needs no training.
- lap:
    matrix: 64
    rounds: 0
    domain: image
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
# Write the results to files when the scan ends. It comes last in a chain, and may be repeated.
- export:
    images: '{scan}.nii'
    motion: '{scan}.csv'
    fields: '{scan}.npy'
    report: '{scan}.html'
