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
# Pipe's 1999 method, as a baseline: correlate each blade's central disc with the mean of all.
- correlate_discs
# Recover the image by ADMM with conjugate gradients, undoing the rigid motion found before.
- recover:
    prior: wavelet
    strength: 1.0
    iterations: 0
    cg_steps: 2
    penalty: 0.1
