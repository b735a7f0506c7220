"""How a solver takes in columns that appear after it has learned some rows, in a warm start or among events."""

from streamgd.core.arrays import Array


class TakesNewColumns:
    """A solver whose model can gain features. Each `place` is where they are inserted among those of their kind."""

    def add_numbers(self, place: int, typical: Array) -> None:
        """Insert dense features that the earlier rows lacked, given a typical value of each."""
        raise NotImplementedError

    def add_factor(self, place: int) -> None:
        """Insert a factor that the earlier rows lacked."""

    def add_slopes(self, place: int) -> None:
        """Append a factor with a multiplier, which was 0 in the earlier rows."""

    @property
    def counts_earlier_rows_as_missing(self) -> bool:
        """Whether it needs a call of `mark_missing_so_far` for each number and factor that it has been given."""
        return False

    def mark_missing_so_far(self, index: int) -> None:
        """Record that all earlier rows had the feature of this index: a new column's missing flag or missing level."""
