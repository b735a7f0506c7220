"""Plans a job from a sample of its data."""
