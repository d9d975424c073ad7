description: >
  PROPELLER of the chest and abdomen. Tracks each blade and registers it with LAPNet as it arrives,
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
