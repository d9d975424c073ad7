description: >
  PROPELLER of the chest and abdomen. Tracks the blades and registers them with LAPNet as they arrive,
  refines the dense fields against k-space and recovers the image through them.
gadgets:
  - whiten_noise
  - accumulate_shots
  - remove_oversampling
  - compress_coils
  - equalise_echoes
  - unfold_blades
  - track_viterbi
  - combine_coils
  - lapnet: {matrix: 32}
  - refine_fields
  - recover_fields
