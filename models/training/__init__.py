"""Training of the networks: data, augmentation, simulated sampling, losses and the one loop."""
