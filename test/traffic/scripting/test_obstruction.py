"""Which obstructions of a scripted agent matter to the ego."""

import numpy as np
import pytest

from aads_ros.traffic.scripting.obstruction import EgoCorridor, is_encounter_over

CORRIDOR = EgoCorridor(start_m=10, end_m=100, right_m=-1.5, left_m=1.5)
# Start and end of the remaining path, whether it was in the corridor and ahead, expected result.
CASES = {
    "pedestrian before the lane": ((50, -4), (50, 6), False, True, False),
    "pedestrian in the lane": ((50, 1), (50, 6), True, True, False),
    "pedestrian after the lane": ((50, 3), (50, 6), True, True, True),
    "pedestrian walking away": ((50, -3), (50, -9), False, True, True),
    "lead car before the goal": ((50, 0), (500, 0), True, True, False),
    "lead car beyond the goal": ((110, 0), (500, 0), True, True, True),
    "oncoming car beyond the goal": ((110, 0), (-300, 0), False, True, False),
    "oncoming car in the next lane": ((50, 3.5), (-300, 3.5), False, True, False),
    "oncoming car that has passed": ((0, 3.5), (-300, 3.5), False, True, True),
    "overtaken cyclist": ((0, -2), (300, -2), False, True, True),
    "overtaken car yet to cut in": ((0, 3.5), (300, 0), False, True, False),
    "car approaching from behind": ((0, 0), (300, 0), False, False, False),
}


@pytest.mark.parametrize("name", CASES)
def test_an_obstruction_is_irrelevant_only_after_the_encounter(name):
    start, end, was_in_corridor, was_ahead, expected = CASES[name]
    remaining_path = np.linspace(start, end, 100)
    assert is_encounter_over(remaining_path, CORRIDOR, was_in_corridor, was_ahead) == expected
