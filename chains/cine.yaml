description: >
  Undersampled motion states (the phase counter), radial or Cartesian, in 2D or 3D. Registers the states
  with LAPNet, refines the fields against k-space and recovers the first state from all the data.
gadgets:
  - whiten_noise
  - accumulate_shots: {shot: state}
  - remove_oversampling
  - compress_coils
  - correct_gradient_delay
  - trim_view: {slices: false}
  - estimate_maps
  - lapnet
  - refine_fields
  - recover_fields: {prior: total_variation, method: fista, iterations: 8, mixing_threshold: 0.08}
