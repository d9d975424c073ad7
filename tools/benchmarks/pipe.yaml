description: The classic PROPELLER correction (Pipe 1999), then gridding.
gadgets:
  - whiten_noise
  - accumulate_shots
  - remove_oversampling
  - compress_coils
  - equalise_echoes
  - combine_coils
  - correlate_discs
  - recover: {iterations: 0}
