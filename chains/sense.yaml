description: >
  Any trajectory, without motion correction: PROPELLER, radial, spiral, and Cartesian in 2D or 3D, also
  accelerated. Finds the coil maps from the data and recovers the image.
gadgets:
  - whiten_noise
  - accumulate_shots: {shot: auto}
  - remove_oversampling
  - compress_coils
  - equalise_echoes
  - unfold_blades
  - combine_coils
  - correct_gradient_delay
  - estimate_maps
  - recover: {iterations: 30, penalty: 0.03}
