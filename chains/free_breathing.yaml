description: >
  Continuous scans of the chest and abdomen: golden-angle radial, stack of stars, or Cartesian with a repeated
  central line. Finds the breathing in the data, registers its states with LAPNet, fits fields that follow it
  and recovers end-expiration from all the data.
gadgets:
  - whiten_noise
  - accumulate_shots: {shot: continuous}
  - remove_oversampling
  - compress_coils: {max_channels: 8}
  - correct_gradient_delay
  - gate
  - preview_rest
  - trim_view
  - estimate_maps
  - register_states
  - fit_patterns
  - recover_states
