"""Learning curves: the mean loss against the rows seen. Solvers record them, and they are stored with the model."""

_MOST_DENSE_POINTS = 200  # a longer curve is thinned, so that thousands of epochs do not fill the model's file
_LEAST_RATIO = 1.02  # of the rows seen at two points of the thinned part, which look like one in a plot
_RATIO, _LEAST_ROWS = 1.1, 32  # points within a pass lie evenly on a logarithmic axis, and each averages some rows


class History(dict[str, list[list[float]]]):
    """The learning curves by name. Each is a list of pairs of the rows seen and the mean loss."""

    def record(self, curve: str, rows_seen: int, loss: float) -> None:
        """Add a point to a curve. In a long curve, it replaces the last point if that adds little."""
        points = self.setdefault(curve, [])
        if len(points) > _MOST_DENSE_POINTS and rows_seen < _LEAST_RATIO * points[-2][0]:
            points.pop()
        points.append([rows_seen, loss])

    def next_point(self, curve: str) -> int:
        """Return the number of rows seen at which a curve that is recorded within a pass is due its next point."""
        last = self[curve][-1][0] if curve in self else 0
        return int(last * _RATIO) + _LEAST_ROWS
