description: >
  PROPELLER of the heart, with any number of blades. Alternates the attention network with recovery,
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
  - attention
  - refine_fields: {stiffness: 2}
  - recover_fields
