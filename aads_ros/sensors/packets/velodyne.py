"""The data packets of Velodyne's LiDARs, which the `velodyne_decoder` library decodes.

That library is imported on first use: after `gc.freeze`, as in the nodes, it reports leaks at exit.
"""

from pathlib import Path

import numpy as np

from aads_ros.arrays import Float64Array, RecordArray
from aads_ros.files import read_text
from aads_ros.sensors.packets import MAX_REFLECTIVITY, RETURN, PacketError, compute_packet_times_s

BLOCK_MARKER = 0xEEFF  # of the first 32 lasers
_UNIT = [("distance", "<u2"), ("reflectivity", "u1")]
# Azimuths are in hundredths of a degree, clockwise from x; `microseconds` count from the hour.
PACKET = np.dtype(
    [
        ("blocks", [("marker", "<u2"), ("azimuth", "<u2"), ("units", _UNIT, 32)], 12),
        ("microseconds", "<u4"),
        ("return_mode", "u1"),
        ("product_id", "u1"),
    ]
)
MAX_RANGE_M = 400.0
HDL64E_LASER_COUNT = 64


class VelodyneDecoder:
    """Decodes the packets of one sensor, whose product they identify."""

    def __init__(self, calibration: Path | None = None, laser_count: int = 0) -> None:
        """Use the driver's YAML file `calibration` of `laser_count` lasers, or nominal angles."""
        import velodyne_decoder

        self._config = velodyne_decoder.Config(max_range=MAX_RANGE_M, timestamp_first_packet=True)
        if calibration:
            try:
                self._config.calibration = velodyne_decoder.Calibration.from_string(
                    read_text(calibration)
                )
            except RuntimeError as error:
                raise PacketError(f"{calibration} is no Velodyne calibration: {error}") from error
        if laser_count == HDL64E_LASER_COUNT:  # its packets have no product id
            self._config.model = velodyne_decoder.Model.HDL64E_S3

    def decode_packets(self, packets: list[bytes], arrivals_s: Float64Array) -> RecordArray:
        """Return the strongest `RETURN` of each firing in `packets`, timed by `arrivals_s`."""
        import velodyne_decoder

        valid = [index for index, packet in enumerate(packets) if len(packet) == PACKET.itemsize]
        if not valid:
            return np.zeros(0, RETURN)
        scan = velodyne_decoder.PacketVector(
            [velodyne_decoder.VelodynePacket(float(arrivals_s[i]), list(packets[i])) for i in valid]
        )
        try:
            _, points = velodyne_decoder.ScanDecoder(self._config).decode(scan)
        except (RuntimeError, ValueError, IndexError) as error:
            raise PacketError(" ".join(str(error).split())) from error
        field = velodyne_decoder.PointField
        is_last_only = points[:, field.return_type] == velodyne_decoder.ReturnMode.LAST.value
        points = points if is_last_only.all() else points[~is_last_only]
        returns = np.empty(len(points), RETURN)
        for name in ("x", "y", "z", "ring", "time"):
            returns[name] = points[:, field[name]]
        returns["intensity"] = points[:, field.intensity] / MAX_REFLECTIVITY
        microseconds = np.frombuffer(b"".join(packets[i] for i in valid), PACKET)["microseconds"]
        returns["time"] += compute_packet_times_s(microseconds, arrivals_s[valid])[0]
        return returns
