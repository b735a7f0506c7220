"""The solvers that take one step for each pass over the data: `newton`, `lbfgs` and `bgd`. Start at `loop.py`.

solver.py                                the loop as a `Solver`, which a job drives
loop.py, fit.py                          one iteration, and the state between two
prior_update.py, alpha.py, stopping.py   the parts of an iteration
method.py, method_choice.py              what a step method is, and which one a fit gets
cholesky.py, schur.py                    the two methods of `newton`
monotone.py, absorbed.py                 what these need for --increasing and --decreasing, and for --absorb
lbfgs.py, gradient_descent.py            the other two methods
start.py, pilot.py, extension.py         where a fit starts: anew, from a sample, or from an earlier fit
sample_validation.py, fold_fits.py       the prior of text, by cross-validation
notes.py, fit_information.py             what a finished fit tells the user, and gives to standard errors
"""
