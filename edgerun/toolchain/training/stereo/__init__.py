"""Training for stereo networks."""
