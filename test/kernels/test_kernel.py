"""Launching kernels on the CPU's threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from aads_ros.kernels import Kernel2D, atomic_add, loops, spin_between_kernels


@Kernel2D
def _count_visit(row, column, visits, total):
    visits[row, column] += 1
    atomic_add(total, 0, 1)


def test_every_cell_is_visited_once():
    for shape in ((0, 3), (1, 1), (1001, 37)):
        visits, total = np.zeros(shape, np.int64), np.zeros(1, np.int64)
        _count_visit(shape, visits, total)
        assert (visits == 1).all()
        assert total[0] == visits.size


def test_keyword_arguments_are_bound_by_name():
    visits, total = np.zeros((2, 3), np.int64), np.zeros(1, np.int64)
    _count_visit(visits.shape, total=total, visits=visits)
    assert total[0] == 6
    with pytest.raises(TypeError, match=r"_count_visit takes \('total',\), not \('count',\)"):
        _count_visit.launch(visits.shape, (visits,), {"count": total})


@pytest.mark.parametrize("spin_iterations", [0, 1, 4000])
def test_spinning_workers_finish_each_kernel_before_it_returns(monkeypatch, spin_iterations):
    monkeypatch.setattr(loops, "_threads", 3)
    monkeypatch.setattr(loops, "_max_spin_iterations", spin_iterations)

    def launch_repeatedly(row_count):
        visits, total = np.zeros((row_count, 400), np.int64), np.zeros(1, np.int64)
        with spin_between_kernels():
            for launch_count in range(1, 200):
                _count_visit(visits.shape, visits, total)
                assert total[0] == launch_count * visits.size
        return visits

    with ThreadPoolExecutor(2) as callers:
        results = callers.map(launch_repeatedly, (1, 7, 64, 65))
        assert all((visits == 199).all() for visits in results)
