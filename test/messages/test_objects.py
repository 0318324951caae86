import pytest
from message_checks import STAMP_NS, convert_to_ros, make_agents, round_trip

from aads_ros.messages import objects


@pytest.mark.parametrize(("origin", "heights_m"), [("centre", [1.75, 1.75]), ("floor", [1, 1.75])])
def test_object_array_has_the_requested_origin_and_twists_in_the_map_frame(origin, heights_m):
    boxes = round_trip(objects.make_object_array(STAMP_NS, "map", make_agents(), origin)).objects
    assert [box.pose.position.z for box in boxes] == heights_m
    assert (boxes[0].pose.position.x, boxes[0].twist.linear.y) == (80_000.01, 5)
    assert [box.classification for box in boxes] == [6, 4]


def test_tracked_objects_have_twists_in_their_own_frame():
    message = objects.make_tracked_objects(STAMP_NS, "map", make_agents())
    car, pedestrian = round_trip(message).objects
    velocity = car.kinematics.twist_with_covariance.twist.linear
    assert (velocity.x, velocity.y) == pytest.approx((5, 0), abs=1e-5)
    assert car.kinematics.pose_with_covariance.pose.position.z == 1.75
    assert (car.classification[0].label, pedestrian.classification[0].label) == (1, 7)


def test_tracked_object_uuids_differ_by_id_and_by_epoch():
    agents = make_agents()[[0, 1, 0]]
    agents["epoch"][2] = 1
    tracked = objects.make_tracked_objects(STAMP_NS, "map", agents).objects
    assert len({each.object_id.uuid.tobytes() for each in tracked}) == 3


def test_traffic_lights_carry_their_id_and_color():
    signals = {12: "amber"}
    (group,) = round_trip(objects.make_traffic_light_groups(STAMP_NS, signals)).traffic_light_groups
    assert (group.traffic_light_group_id, group.elements[0].color) == (12, 2)
    (status,) = convert_to_ros(objects.make_signal_states(STAMP_NS, signals)).status
    assert (status.name, status.message) == ("12", "amber")
