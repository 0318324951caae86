"""The hold-out scores of a PandaSet sequence, built from its files and from an Autoware-style bag.

    python bench/autoware_bag_parity.py SEQUENCE [--frames A B] [--camera NAME]... [--image-scale S]

The bag has Pandar64 packets, the published JPEG files, a sensor kit's transform tree and no boxes.
PandaSet does not publish its unit's angles, so the calibration file is fitted to the sweeps. Every
other frame is withheld.
"""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from aads_ros.arrays import Float64Array, Int64Array
from aads_ros.captures import Capture, ReadOptions, open_capture
from aads_ros.captures.bags.message_types import CAMERA_INFO, COMPRESSED
from aads_ros.captures.model import Sweep
from aads_ros.evaluation.hold_out import remove_held_out_frames, score_held_out_frames
from aads_ros.geometry import SECOND_NS, invert_pose, make_pose_from_rpy
from aads_ros.lidar.cones import assign_rings
from aads_ros.lidar.estimation.beam_geometry import fit_beams, get_model_cones
from aads_ros.reconstruct.pipeline import build_scene
from aads_ros.reconstruct.runtime.job import BuildOptions
from aads_ros.sensors.lidar_model import LidarModel
from aads_ros.sensors.packets import MAX_REFLECTIVITY, PANDAR_SCAN, hesai
from aads_ros.sensors.rig import BODY_FROM_OPTICAL
from aads_ros.tracks.table import Tracks

sys.path.append(str(Path(__file__).parents[1] / "test"))
from foreign_bags import make_camera_info, make_header, make_tf_message, write_bag
from vendor_packets import encode_hesai_blocks, make_scan_message

LIDAR, LAYOUT = "pandar64", hesai.LAYOUTS["pandar64"]
COLUMN_DEG, DEGREES_PER_SECOND = 0.2, 3600
PADDED_PACKET_BYTES = 1500
HOLD_OUT_PERIOD = 2
BASE_FROM_KIT = make_pose_from_rpy((0.9, 0, 2.0), (0, 0.01, -0.03))


def encode_sweep(
    sweep: Sweep, stamp_ns: int, model: LidarModel, height_m: float
) -> tuple[list[bytes], Int64Array]:
    """Return the packets of `sweep` at `stamp_ns`, from `model` at `height_m`, and their stamps."""
    ring = assign_rings(sweep.xyz, get_model_cones(model))[0]
    xyz: Float64Array = sweep.xyz - np.array([0, 0, height_m])
    head_deg = model.get_beam_values("azimuth_offset_deg")[ring]
    head_deg -= np.degrees(np.arctan2(xyz[:, 1], xyz[:, 0]))
    elapsed_deg = sweep.time_s * DEGREES_PER_SECOND
    start_deg = np.angle(np.exp(1j * np.radians(head_deg - elapsed_deg)).sum(), deg=True)
    head_deg += 360 * np.rint((start_deg + elapsed_deg - head_deg) / 360)
    # Firings are slightly irregular, so follow their phase on the grid along the revolution.
    sector = ((head_deg - head_deg.min()) // 3).astype(int)
    phasors = np.exp(2j * np.pi * head_deg / COLUMN_DEG)
    phases = np.unwrap(
        np.arctan2(np.bincount(sector, phasors.imag), np.bincount(sector, phasors.real))
    )
    column = np.rint(head_deg / COLUMN_DEG - phases[sector] / (2 * np.pi)).astype(int)
    column -= column.min()
    columns = np.arange((column.max() // LAYOUT.block_count + 1) * LAYOUT.block_count)
    fired = np.unique(column)
    block_deg, block_s = (
        np.interp(columns, fired, np.bincount(column, values)[fired] / np.bincount(column)[fired])
        for values in (head_deg, sweep.time_s)
    )
    range_m, reflectivity = np.zeros((2, len(columns), LAYOUT.channel_count))
    channel = np.argsort(LAYOUT.channel_rings)[ring]
    range_m[column, channel] = np.linalg.norm(xyz, axis=1)
    reflectivity[column, channel] = np.rint(sweep.intensity * MAX_REFLECTIVITY)
    stamps_ns = stamp_ns + np.rint(block_s * SECOND_NS).astype(np.int64)
    return encode_hesai_blocks(LAYOUT, block_deg, range_m, reflectivity, stamps_ns)


def write_autoware_bag(drive: Capture, directory: Path) -> Capture:
    """Write `drive` to a bag and a calibration file in `directory`, and read them back."""
    assert drive.path is not None
    stream, start_ns = drive.sweeps[LIDAR], drive.span_ns[0]
    sweeps = {stamp: stream.read(index) for index, stamp, _, _ in stream.present.tolist()}
    model = fit_beams(list(sweeps.values())[::4], LidarModel.model_validate(LAYOUT.preset))
    height_m = float(np.median(model.vertical_offset_m))
    angles = np.c_[model.elevation_deg, np.negative(model.azimuth_offset_deg)][LAYOUT.channel_rings]
    calibration = directory / "unit.csv"
    np.savetxt(calibration, angles, "%.4f", ",", header="Elevation,Azimuth", comments="")
    # Hesai's azimuth zero is the y axis.
    mount = drive.rig[LIDAR].base_from_sensor @ make_pose_from_rpy(
        (0, 0, height_m), (0, 0, -np.pi / 2)
    )
    kit = {"hesai_top": invert_pose(BASE_FROM_KIT) @ mount}
    messages = [make_tf_message(start_ns, "base_link", {"sensor_kit": BASE_FROM_KIT}, "/tf_static")]
    for stamp_ns, sweep in sweeps.items():
        payloads, stamps_ns = encode_sweep(sweep, stamp_ns, model, height_m)
        scan = make_scan_message(payloads, stamps_ns, "hesai_top", PADDED_PACKET_BYTES)
        messages.append(
            (int(stamps_ns[-1]), "/sensing/lidar/top/pandar_packets", PANDAR_SCAN, scan)
        )
    for camera in (
        camera for camera in drive.rig.cameras if len(drive.images[camera.name].present)
    ):
        link, optical = f"{camera.name}/camera_link", f"{camera.name}/camera_optical_link"
        kit[link], namespace = (
            invert_pose(BASE_FROM_KIT) @ camera.mount.pose,
            f"/sensing/camera/{camera.name}",
        )
        messages.append(make_tf_message(start_ns, link, {optical: BODY_FROM_OPTICAL}, "/tf_static"))
        info = make_camera_info(camera.lens, start_ns, optical)
        messages.append((start_ns, f"{namespace}/camera_info", CAMERA_INFO, info))
        for frame_id, stamp_ns, _, _ in drive.images[camera.name].present.tolist():
            data = np.fromfile(
                drive.source / "camera" / camera.name / f"{frame_id:02d}.jpg", np.uint8
            )
            image = {"header": make_header(stamp_ns, optical), "format": "jpeg", "data": data}
            messages.append((stamp_ns, f"{namespace}/image_raw/compressed", COMPRESSED, image))
    messages.append(make_tf_message(start_ns, "sensor_kit", kit, "/tf_static"))
    for stamp_ns, pose in zip(drive.path.stamps_ns, drive.path.poses, strict=True):
        messages.append(make_tf_message(stamp_ns, "map", {"base_link": pose}))
    options = ReadOptions(lidar_calibrations={"top": calibration})
    return open_capture(write_bag(directory / "bag", messages), options)


def main() -> None:
    """Build and score the sequence from both inputs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequence", type=Path)
    parser.add_argument("--frames", type=int, nargs=2, default=(38, 54), help="A must be even")
    parser.add_argument("--camera", action="append", default=[])
    parser.add_argument("--image-scale", type=float, default=1.0)
    arguments = parser.parse_args()
    options = ReadOptions(cameras=arguments.camera, lidars=(LIDAR,), frames=arguments.frames)
    drive = open_capture(arguments.sequence, options)
    stream = drive.sweeps[LIDAR]
    unlabeled = replace(stream, read=lambda index: replace(stream.read(index), category=None))
    drive = replace(drive, tracks=Tracks(), sweeps=drive.sweeps | {LIDAR: unlabeled})
    with tempfile.TemporaryDirectory() as name:
        bag = write_autoware_bag(drive, directory := Path(name))
        point_counts = [
            len(s.read(s.present["number"][0]).xyz) for s in (stream, bag.sweeps["top"])
        ]
        print(
            "points in the first sweep: {} in the files, {} in the bag".format(*point_counts),
            flush=True,
        )
        for label, capture in (("bag", bag), ("files", drive)):
            training = remove_held_out_frames(capture, HOLD_OUT_PERIOD)
            build_options = BuildOptions(image_scale=arguments.image_scale)
            scene = build_scene(training, directory / f"{label}_scene", build_options)
            scores = score_held_out_frames(
                replace(capture, sweeps={}), scene, period=HOLD_OUT_PERIOD
            )
            for camera, row in scores.items():
                print(f"{label:6}{camera:20}{row['psnr_db']:7.2f} dB{row['ssim']:7.3f}", flush=True)


if __name__ == "__main__":
    main()
