"""The solar position for a time and a location."""

import numpy as np

from aads_ros.arrays import Float64Array
from aads_ros.geometry import SECOND_NS, GeoReference

_J2000_UNIX_S = 946_728_000


def compute_sun_direction(stamp_ns: int, georeference: GeoReference) -> Float64Array:
    """The unit vector [3] towards the sun in the `map` of `georeference`, at UTC `stamp_ns`.

    These are the low-precision formulae of the Astronomical Almanac, accurate to 0.05 degrees.
    """
    days = (stamp_ns / SECOND_NS - _J2000_UNIX_S) / 86_400
    anomaly = np.radians(357.528 + 0.9856003 * days)
    centre_deg = 1.915 * np.sin(anomaly) + 0.020 * np.sin(2 * anomaly)
    longitude = np.radians(280.460 + 0.9856474 * days + centre_deg)
    obliquity = np.radians(23.439 - 4e-7 * days)
    declination = np.arcsin(np.sin(obliquity) * np.sin(longitude))
    ascension = np.arctan2(np.cos(obliquity) * np.sin(longitude), np.cos(longitude))
    hour = np.radians(280.46062 + 360.98564737 * days + georeference.longitude_deg) - ascension
    latitude = np.radians(georeference.latitude_deg)
    meridian = np.cos(declination) * np.cos(hour)
    east = -np.cos(declination) * np.sin(hour)
    north = np.cos(latitude) * np.sin(declination) - np.sin(latitude) * meridian
    up = np.sin(latitude) * np.sin(declination) + np.cos(latitude) * meridian
    cos, sin = np.cos(georeference.heading_rad), np.sin(georeference.heading_rad)
    return np.array([cos * east + sin * north, cos * north - sin * east, up])
