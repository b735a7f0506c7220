"""Work ahead on threads."""

import threading

import pytest

from streamgd.core.threads import map_ahead


@pytest.mark.parametrize("background", [False, True])
def test_results_and_errors_come_in_order(background):
    results = map_ahead(lambda n: 1 / (n - 30), range(50), 3, background)
    assert [next(results) for _ in range(30)] == [1 / (n - 30) for n in range(30)]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_the_caller_works_while_it_waits():
    met = threading.Barrier(2, timeout=30)

    def meet(_):
        met.wait()
        return threading.get_ident()

    first, second = map_ahead(meet, range(2), 2, background=False)
    assert first != second and threading.get_ident() in (first, second)
