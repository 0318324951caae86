import numpy as np

from aads_ros.reconstruct.actor_extraction.texture import TextureView, bake_texture
from aads_ros.reconstruct.actor_extraction.vehicle_surface import VehicleSurface
from aads_ros.reconstruct.common.silhouettes import sample_box_surface
from aads_ros.reconstruct.road_users.point_labels import OBJECT_POINT


def test_unobserved_side_mirrors_the_observed_side():
    size = np.array([4.0, 1.8, 1.5])
    points = sample_box_surface(size)
    records = np.zeros(np.sum(points[:, 1] > 0), OBJECT_POINT)
    records["xyz"] = points[points[:, 1] > 0]
    image = np.zeros((200, 400, 3), np.uint8)
    image[:, :200] = (200, 0, 0)  # seen from the vehicle's left, its front is on the left
    image[:, 200:] = (0, 0, 200)
    eye, rotation = np.array([0, 8, 0.75]), np.array([[-1, 0, 0], [0, 0, -1], [0, -1, 0]])
    projection = (
        np.array([[500, 0, 200], [0, 500, 100], [0, 0, 1]]) @ np.c_[rotation, -rotation @ eye]
    )
    view = TextureView(image, np.ones((200, 400), bool), projection, eye, 500.0, np.ones(3))
    surface = VehicleSurface(records["xyz"], size)
    layout = surface.layout_charts(30.0)
    texels, _ = bake_texture(surface, *layout, [view], records)
    vertices = surface.build_mesh(*layout).vertices
    colors = texels[tuple((vertices["uv"][:, ::-1] * texels.shape[:2]).astype(int).T)]
    right_side, x = vertices["normal"][:, 1] < -0.99, vertices["xyz"][:, 0]
    for mask, channel in ((x > 0.2, 0), (x < -0.2, 2)):
        assert (right_side & mask).sum() > 20
        assert colors[right_side & mask, channel].min() > 180
