"""The prior on the coefficients: its blocks, which of them are shrunk, and by how much."""
