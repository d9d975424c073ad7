description: >
  PROPELLER with the multi-resolution Viterbi grid search that mocostream grew from, at its published
  settings. It is slower and less exact than the rigid chain, and is kept for comparison.
gadgets:
  - whiten_noise
  - accumulate_shots
  - remove_oversampling
  - compress_coils
  - equalise_echoes
  - unfold_blades
  - combine_coils
  - search_grid
  - recover: {iterations: 30}
