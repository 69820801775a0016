import threading
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mastaba import InputError
from mastaba.engine.threads import checkpoint, spans, thread_count, thread_map


def test_nested_maps_keep_their_order():
    rows = thread_map(lambda a: thread_map(lambda b: (a, b), range(5), 3), range(7), 3)
    assert rows == [[(a, b) for b in range(5)] for a in range(7)]


def test_a_failure_stops_the_other_threads():
    started = threading.Event()

    def job(item):
        if item == 0:
            started.wait()
            raise KeyError
        started.set()
        while True:
            checkpoint()

    with pytest.raises(KeyError):
        thread_map(job, range(2), 2)


def test_a_worker_process_keeps_to_its_share(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (thread_count(None), thread_count(3)) == (1, 3)
    with pytest.raises(InputError, match="n_jobs"):
        thread_count(0)


@given(st.integers(0, 500), st.integers(0, 9), st.integers(1, 64))
def test_spans_cover_each_row_once(length, parts, multiple):
    found = spans(length, parts, multiple)
    assert [row for span in found for row in range(length)[span]] == list(range(length))
    assert all(span.start % multiple == 0 for span in found)


def test_nothing_outlives_a_map():
    for _ in range(200):
        data = np.ones(3)
        watched = weakref.ref(data)
        assert thread_map(data.item, [0, 1], 2) == [1, 1]
        del data
        assert watched() is None
