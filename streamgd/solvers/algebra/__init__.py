"""Dense linear algebra for the solvers."""
