description: >
  PROPELLER of the head and limbs. Tracks in-plane rigid motion blade by blade, refines the poses and
  recovers the image.
gadgets:
  - whiten_noise
  - accumulate_shots
  - remove_oversampling
  - compress_coils
  - equalise_echoes
  - unfold_blades
  - track_viterbi
  - combine_coils
  - align_head
  - refine_poses
  - preview
  - recover
