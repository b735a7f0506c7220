"""What the rest of the package knows of a solver. Start at `solver.py`.

A solver starts from a `Request` and gives an `Outcome`. `Solver` joins five small interfaces: learning by passes,
what has been learned, storing, new columns and standard errors. `OnlineSolver` adds the learning of single events.
"""
