"""Reading the usual dicts in one compiled call. `walker` makes its arguments, and `kernel` is where it starts."""
