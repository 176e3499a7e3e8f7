import threading

import numpy as np
import pytest

from arcloom.threads import even_ranges, map_in_threads

pytestmark = pytest.mark.cpu_only("the CPU's threads")


def test_items_run_side_by_side_and_come_back_in_order():
    meeting = threading.Barrier(3, timeout=30)
    assert map_in_threads(lambda item: (meeting.wait(), item)[1], range(6), 3) == list(range(6))


def test_nested_calls_finish():
    assert map_in_threads(lambda n: sum(map_in_threads(abs, range(n), 2)), [3, 4, 5], 2) == [
        3,
        6,
        10,
    ]


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        map_in_threads(lambda item: 1 / item, [1, 0, 2, 3], 2)


def test_ranges_share_the_work():
    assert even_ranges(np.array([6, 1, 2, 3]), 2) == [range(1), range(1, 4)]
    assert even_ranges(np.zeros(3), 2) == [range(3)]
