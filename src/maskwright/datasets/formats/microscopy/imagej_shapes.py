"""The outline that ImageJ draws for each kind of ROI."""

from typing import TYPE_CHECKING, Any

import numpy as np

from maskwright.datasets.records.contours import outlines
from maskwright.datasets.records.geometry import Ring, bridged, ellipse, rectangle, through_pixels

if TYPE_CHECKING:
    from roifile import ImagejRoi

_MOVE, _CLOSE = 0, 4
_SPLINE_FIT = 1
_CURVE_STEPS = np.linspace(0, 1, 9)[1:, None]


def is_plain_rectangle(roi: "ImagejRoi") -> bool:
    """Whether an ROI is an upright rectangle with sharp corners."""
    is_rectangle = roi.roitype.name == "RECT" and roi.multi_coordinates is None
    return is_rectangle and roi.rounded_rect_arc_size <= 0


def rings_of(roi: "ImagejRoi") -> list[Ring]:
    """The rings whose union is an ROI's area. A point, a line or a caption has none."""
    x0, y0, x1, y1 = float(roi.left), float(roi.top), float(roi.right), float(roi.bottom)
    if roi.subpixelrect:
        x0, y0, x1, y1 = roi.xd, roi.yd, roi.xd + roi.widthd, roi.yd + roi.heightd
    if roi.subtype.name in ("TEXT", "IMAGE"):
        return []
    if roi.multi_coordinates is not None:
        return [bridged(_subpaths(roi.multi_coordinates.tolist()))]
    match roi.roitype.name:
        case "RECT" if is_plain_rectangle(roi):
            return [np.reshape(rectangle((x0, y0, x1, y1)), (-1, 2))]
        case "RECT":
            return [_rounded_rectangle(np.array([[x0, y0], [x1, y1]]), roi.rounded_rect_arc_size)]
        case "OVAL":
            oval = ellipse((x0 + x1) / 2, (y0 + y1) / 2, (x1 - x0) / 2, (y1 - y0) / 2)
            return [np.reshape(oval, (-1, 2))]
        case "POLYGON" | "FREEHAND" | "TRACED":
            points = np.array(roi.coordinates(), np.float64).reshape(-1, 2)
            if roi.options & _SPLINE_FIT and len(points) > 2:
                return [_closed_spline(points)]
            return outlines(through_pixels(points)) if _is_contour(roi, points) else [points]
    return []


def _rounded_rectangle(corners: Ring, diameter: float) -> Ring:
    """A rectangle between two corners, with a quarter of an ellipse in place of each corner."""
    half_sides = np.abs(corners[1] - corners[0]) / 2
    radii = np.minimum(diameter / 2, half_sides)
    angles = (np.arange(4)[:, None] + np.linspace(0, 1, 17)) * np.pi / 2
    arcs = np.stack([np.cos(angles), np.sin(angles)], -1)
    centres = corners.mean(0) + np.sign(arcs[:, 8:9]) * (half_sides - radii)
    return (centres + arcs * radii).reshape(-1, 2)


def _closed_spline(points: Ring) -> Ring:
    """The curve of Fit Spline: a periodic cubic, with knots spaced by the root of each chord."""
    from scipy.interpolate import CubicSpline

    loop = np.vstack([points, points[:1]])
    steps = np.sqrt(np.linalg.norm(np.diff(loop, axis=0), axis=1)).clip(0.001)
    knots = np.append(0, steps.cumsum())
    along = (knots[:-1, None] + steps[:, None] * np.arange(16) / 16).ravel()
    return CubicSpline(knots, loop, bc_type="periodic")(along)


def _is_contour(roi: "ImagejRoi", points: Ring) -> bool:
    """Whether the points are an object's own border pixels, as in Cellpose's `_rois.zip`.

    Each is then next to the last, and the ROI's bounds, unlike ImageJ's, reach one pixel further.
    """
    if len(points) < 3 or roi.subpixelresolution or roi.right != points[:, 0].max() + 1:
        return False
    return bool(np.abs(points - np.roll(points, 1, 0)).max() <= 1)


def _subpaths(path: list[float]) -> list[Any]:
    """Decode a composite ROI's path into rings, with its Bezier curves, which roifile can't do."""
    rings: list[list[Any]] = []
    at = 0
    while at < len(path):
        if (step := path[at]) not in range(_CLOSE + 1):
            raise ValueError("its outline is damaged")
        count = 0 if step == _CLOSE else max(int(step), 1)
        points = np.reshape(path[at + 1 : at + 1 + 2 * count], (count, 2))
        at += 1 + 2 * count
        if step == _MOVE:
            rings.append([])
        if count > 1:  # De Casteljau's method, on a quadratic or a cubic Bezier curve.
            controls = np.array([rings[-1][-1], *points])[:, None]
            while len(controls) > 1:
                controls = controls[:-1] + (controls[1:] - controls[:-1]) * _CURVE_STEPS
            points = controls[0]
        rings[-1].extend(points)
    return [np.array(ring) for ring in rings]
