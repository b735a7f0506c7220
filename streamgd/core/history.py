"""Learning curves."""


class History(dict[str, list[list[float]]]):
    """By name, pairs of rows seen and mean loss."""

    def record(self, curve: str, rows_seen: int, loss: float) -> None:
        """Thousands of epochs are thinned out."""
        points = self.setdefault(curve, [])
        if len(points) > 200 and rows_seen < 1.02 * points[-2][0]:
            points.pop()
        points.append([rows_seen, loss])

    def next_point(self, curve: str) -> int:
        """The number of rows seen at which a curve that has a point for every tenth more is due one."""
        return int(self[curve][-1][0] * 1.1) + 32 if curve in self else 32
