"""Times in a named time zone as times in UTC."""

import re

import numpy as np
import pyarrow as pa

from streamgd.arrays import Array, from_numpy, to_numpy, with_nans
from streamgd.values.arrow import compute

HOURS_EAST = {
    **{"Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3},
    **{"EDT": -4, "EST": -5, "CDT": -5, "CST": -6, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8},
    **{"AKDT": -8, "AKST": -9, "HST": -10, "MSK": 3, "HKT": 8, "JST": 9, "KST": 9},
    **{"AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}


def in_utc(local: Array, zones: pa.Array) -> Array:
    """Seconds on the clocks of these zones as seconds in UTC, with NaN where a zone is not known."""
    coded = zones.dictionary_encode()
    codes = with_nans(coded.indices)
    values = np.full(len(local), np.nan)
    for code, zone in enumerate(coded.dictionary.to_pylist()):
        rows = (codes == code) & ~np.isnan(local)
        values[rows] = local[rows] - _seconds_east(zone, local[rows])
    return values


def _seconds_east(zone: str, local: Array) -> Array | float:
    if zone.upper() in HOURS_EAST:
        return HOURS_EAST[zone.upper()] * 3600.0
    if offset := re.fullmatch(r"([-+])(\d\d)(\d\d)?", zone):
        return float(f"{offset[1]}1") * (int(offset[2]) * 3600 + int(offset[3] or 0) * 60)
    whole = np.floor(local).astype(np.int64)
    clocks = from_numpy(whole).view(pa.timestamp("s"))
    try:
        instants = compute().assume_timezone(clocks, zone, ambiguous="earliest", nonexistent="latest")
    except pa.ArrowInvalid:
        return np.nan
    return np.asarray(whole - to_numpy(instants.view(pa.int64())))
