"""The native formats of annotation programs, beyond the plain files of `tool_cases`."""

import base64
import io
import json
import pickle
import zipfile
import zlib
from itertools import pairwise

import numpy as np
import pytest
import roifile
import tifffile
from PIL import Image

from maskwright import Kind, check, read_dataset
from maskwright.datasets.formats.microscopy import qupath

from .. import scenes as s
from ..layouts import found, refusal
from ..tool_cases import label_studio_brush

ELL = s.Thing("bolt", (3, 4, 27, 30), "ell").mask(64, 48)


def picture(path):
    s.write_image(path, s.Scene(path.name, []).paint())


def objects_of(data, **options):
    """(class, box, mask area) of each object of the first image, and the image's Instances."""
    dataset = read_dataset(data, **options)
    objects = dataset[0].instances
    masks = objects.masks or [None] * len(objects)
    return [
        (dataset.classes[label], np.round(box).tolist(), mask and mask.bitmap().area)
        for label, box, mask in zip(objects.labels, objects.boxes, masks, strict=True)
        if label >= 0
    ]


def square(x0, y0, x1, y1):
    return [[x0, y0], [x1, y0], [x1, y1], [x0, y1], [x0, y0]]


def feature(coordinates, kind="Polygon", **properties):
    geometry = {"type": kind, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


@pytest.mark.parametrize(
    "name", ["a.geojson", "a.png.geojson", "a.json", "geojson/a_cells.geojson"]
)
@pytest.mark.parametrize("streamed", [False, True])
def test_qupath_parts_holes_and_derived_classes(name, streamed, tmp_path, monkeypatch):
    monkeypatch.setattr(qupath, "STREAMED_BYTES", 0 if streamed else 1 << 20)
    picture(tmp_path / "a.png")
    parts = [[square(0, 0, 10, 10), square(2, 2, 6, 6)], [square(20, 0, 30, 5)]]
    features = [
        feature(parts, "MultiPolygon", classification={"names": ["Tumor", "Positive"]}),
        feature([square(40, 20, 60, 40)], classification={"name": "Ignore*"}),
        feature([5, 5], "Point", classification={"name": "Tumor"}),
    ]
    s.write_json(tmp_path / name, features)
    assert objects_of(tmp_path) == [("Tumor: Positive", [0, 0, 30, 10], 100 - 16 + 50)]
    assert read_dataset(tmp_path).mask_areas()[0] == 134


def test_qupath_region_around_cells_is_no_object_and_the_rest_is_ignored(tmp_path):
    picture(tmp_path / "a.png")
    cells = [feature([square(x, 12, x + 4, 16)], objectType="cell") for x in (12, 20)]
    s.write_json(tmp_path / "a.geojson", [feature([square(10, 10, 40, 30)]), *cells])
    objects, ignored = read_dataset(tmp_path)[0].instances, np.zeros((48, 64), int)
    for x0, y0, x1, y1 in objects.boxes[objects.kinds == Kind.DONT_CARE].astype(int):
        ignored[y0:y1, x0:x1] += 1
    assert np.array_equal(ignored, ~s.Thing("", (10, 10, 40, 30)).mask(64, 48))
    assert (objects.kinds == Kind.NORMAL).sum() == 2


def test_qupath_corrections_among_detections_are_objects(tmp_path):
    picture(tmp_path / "a.png")
    cell = {"classification": {"name": "cell"}}
    small = feature([square(12, 12, 16, 16)], objectType="detection", **cell)
    s.write_json(tmp_path / "a.geojson", [small, feature([square(10, 10, 40, 30)], **cell)])
    assert read_dataset(tmp_path).kinds.tolist() == [Kind.NORMAL] * 2


@pytest.mark.parametrize("crs", [None, {"type": "name"}])
def test_geojson_in_map_coordinates_is_refused(crs, tmp_path):
    picture(tmp_path / "a.png")
    features = [feature([square(11.501, 47.1, 11.502, 47.101)])]
    s.write_json(
        tmp_path / "a.geojson", {"type": "FeatureCollection", "crs": crs, "features": features}
    )
    assert "pixels" in refusal(tmp_path)


def box_roi(x, **fields):
    roi = roifile.ImagejRoi.frompoints(np.array(square(x, 2, x + 6, 12)[:4]), name=f"0007-{x:04}")
    for key, value in fields.items():
        setattr(roi, key, value)
    return roi


@pytest.mark.parametrize(
    ("fields", "classes"),
    [
        ([{}, {}], ["object", "object"]),
        ([{"name": "nucleus-1"}, {"name": "vacuole 12"}], ["nucleus", "vacuole"]),
        ([{"name": "ROI 1"}, {"name": "F00012-00034"}], ["object", "object"]),
        ([{"group": 1}, {"group": 2}], ["group 1", "group 2"]),
        ([{"props": "class: 007\n"}, {"props": "area: 3\nclass: a: b\n"}], ["007", "a: b"]),
    ],
)
def test_imagej_classes(fields, classes, tmp_path):
    picture(tmp_path / "a.png")
    roifile.roiwrite(tmp_path / "a.zip", [box_roi(10 * at, **own) for at, own in enumerate(fields)])
    assert [(name, area) for name, _, area in objects_of(tmp_path)] == [(c, 60) for c in classes]


@pytest.mark.parametrize(
    "names",
    [["RoiSet.zip"], ["rois/a.png_rois.zip"], ["a-1.roi", "a-2.roi"], ["a/1.roi", "a/2.roi"]],
)
def test_imagej_file_names(names, tmp_path):
    picture(tmp_path / "a.png")
    for at, roi in enumerate([box_roi(0), box_roi(20)]):
        (path := tmp_path / names[at % len(names)]).parent.mkdir(exist_ok=True)
        roi.tofile(path)
    assert [box for _, box, _ in objects_of(tmp_path)] == [[0, 2, 6, 12], [20, 2, 26, 12]]


def test_imagej_composite_with_curves_and_an_empty_set(tmp_path):
    picture(tmp_path / "a.png"), picture(tmp_path / "b.png")
    path, turns = [0, 44, 24], [1j**at for at in range(5)]
    for start, end in pairwise(turns):  # A circle as four cubic curves,
        points = 24 + 24j + 20 * np.array([start + 0.5523 * end, end + 0.5523 * start, end])
        path += [3, *points.view(float)]
    path += [4, 0, 20, 20, 1, 30, 20, 1, 30, 30, 1, 20, 30, 4]  # and a square hole.
    roi = roifile.ImagejRoi(roitype=roifile.ROI_TYPE.RECT, left=4, top=4, right=44, bottom=44)
    roi.multi_coordinates, roi.shape_roi_size = np.array(path, np.float32), len(path)
    roi.tofile(tmp_path / "a.zip")
    zipfile.ZipFile(tmp_path / "b.zip", "w").close()
    assert objects_of(tmp_path) == [
        ("object", [4, 4, 44, 44], pytest.approx(np.pi * 400 - 100, 0.02))
    ]
    assert len(read_dataset(tmp_path)[1].instances) == 0


def test_rois_of_several_planes_are_not_laid_on_one_picture(tmp_path):
    picture(tmp_path / "a.png")
    roifile.roiwrite(tmp_path / "a.zip", [box_roi(0, position=1), box_roi(20, position=2)])
    assert "several planes" in refusal(tmp_path)


@pytest.mark.parametrize("format", ["imagej", "qupath"])
def test_objects_go_to_their_planes_of_a_stack(format, tmp_path):
    planes = np.arange(6, dtype=np.uint8).reshape(3, 2, 1, 1) + np.zeros((48, 64), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", planes, imagej=True, metadata={"axes": "TZYX"})
    places = [(0, 1), (2, 0), (2, 0)]
    rois = [
        box_roi(10 * at, t_position=t + 1, z_position=z + 1) for at, (t, z) in enumerate(places)
    ]
    features = [feature([roi.coordinates().tolist()]) for roi in rois]
    for each, (t, z) in zip(features, places, strict=True):
        each["geometry"]["plane"] = {"c": -1, "z": z, "t": t}
    roifile.roiwrite(tmp_path / "a.zip", rois)
    s.write_json(tmp_path / "a.geojson", features)
    dataset = read_dataset(tmp_path, format=format)
    assert [(sample.read_image().max(), len(sample.instances)) for sample in dataset] == [
        (1, 1),
        (4, 2),
    ]


def test_cvat_rotation_groups_and_subsets(tmp_path):
    picture(tmp_path / "images/Train/a.png"), picture(tmp_path / "images/Validation/a.png")
    shapes = """
        <box label="a" xtl="2" ytl="19" xbr="34" ybr="29" rotation="90.00"/>
        <ellipse label="b" cx="40" cy="24" rx="20" ry="5" rotation="90"/>
        <polygon label="c" points="0,0;4,0;4,4;0,4" group_id="1"/>
        <mask label="c" rle="1, 5" left="10" top="0" width="3" height="2" group_id="1"/>
        <tag label="d"/>"""
    images = f'<image name="a.png" subset="Train">{shapes}</image>'
    images += '<image name="a.png" subset="Validation"/>'
    s.write_text(tmp_path / "annotations.xml", f"<annotations><version/>{images}</annotations>")
    assert objects_of(tmp_path) == [
        ("a", [13, 8, 23, 40], None),
        ("b", [35, 4, 45, 44], pytest.approx(314, 0.03)),
        ("c", [0, 0, 13, 4], 21),
    ]
    assert read_dataset(tmp_path).splits == ("train", "val")


def test_cvat_video_tracks(tmp_path):
    for frame in range(2):
        picture(tmp_path / f"images/frame_00000{frame}.PNG")
    boxes = (f'<box frame="{n}" outside="{n}" xtl="1" ytl="2" xbr="9" ybr="8"/>' for n in (0, 1))
    track = f'<track id="0" label="car">{"".join(boxes)}</track>'
    s.write_text(tmp_path / "annotations.xml", f"<annotations><version/>{track}</annotations>")
    assert read_dataset(tmp_path).boxes.tolist() == [[1, 2, 9, 8]]


SIZE = {"original_width": 64, "original_height": 48}


def test_label_studio_rotation_separate_labels_and_unfinished_tasks(tmp_path):
    picture(tmp_path / "my part.png"), picture(tmp_path / "b.png")
    turned = {"x": 50, "y": 25, "width": 25, "height": 25, "rotation": 90}
    oval = {"x": 50, "y": 50, "radiusX": 25, "radiusY": 25, "ellipselabels": ["b"]}
    results = [
        SIZE | {"id": "x", "type": "rectangle", "value": turned},
        SIZE | {"id": "x", "type": "labels", "value": turned | {"labels": ["a"]}},
        SIZE | {"id": "y", "type": "ellipselabels", "value": oval},
        {"id": "z", "type": "choices", "value": {"choices": ["blurred"]}},
    ]
    skipped = {"was_cancelled": True, "result": []}
    tasks = [
        {
            "data": {"img": "/data/upload/3/12345678-my_part.png"},
            "annotations": [{"result": results}, skipped],
        },
        {"data": {"img": "/data/local-files/?d=x/b.png"}, "annotations": [skipped]},
    ]
    s.write_json(tmp_path / "export.json", tasks)
    assert objects_of(tmp_path) == [
        ("a", [20, 12, 32, 28], None),
        ("b", [16, 12, 48, 36], pytest.approx(np.pi * 16 * 12, 0.03)),
    ]
    assert len(read_dataset(tmp_path)) == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("spelt_out", [False, True])
def test_label_studio_brush_in_json_min(seed, spelt_out, tmp_path):
    mask = np.random.default_rng(seed).random((48, 64)) < 0.4
    code = label_studio_brush(mask)
    if spelt_out:  # As the browser paints: coloured, so that no value repeats.
        values = (mask[..., None] * np.array([250, 9, 40, 255])).ravel()
        bits = f"{values.size:032b}{7:05b}0010001101111111011{values.size - 1:016b}"
        code = np.packbits(
            [int(bit) for bit in bits + "".join(f"{v:08b}" for v in values)]
        ).tolist()
    picture(tmp_path / "a.png")
    region = SIZE | {"format": "rle", "rle": code, "brushlabels": ["a"]}
    s.write_json(tmp_path / "min.json", [{"image": "a.png", "annotation_id": 1, "tag": [region]}])
    assert np.array_equal(read_dataset(tmp_path)[0].instances.masks[0].bitmap().pixels, mask)


def test_supervisely_bitmaps_rectangles_and_holes(tmp_path):
    picture(tmp_path / "ds/img/a.png"), picture(tmp_path / "ds/img/b.png")
    png, image = io.BytesIO(), Image.fromarray(ELL[4:30, 3:27].astype(np.uint8))
    image.putpalette([0, 0, 0, 255, 255, 255])
    image.save(png, "PNG", transparency=0)
    bitmap = {"origin": [3, 4], "data": base64.b64encode(zlib.compress(png.getvalue())).decode()}
    ring = {"exterior": square(30, 0, 40, 10)[:4], "interior": [square(32, 2, 36, 6)[:4]]}
    objects = [
        {"classTitle": "a", "geometryType": "bitmap", "bitmap": bitmap},
        {"classTitle": "b", "geometryType": "polygon", "points": ring},
        {
            "classTitle": "c",
            "geometryType": "rectangle",
            "points": {"exterior": [[50, 1], [59, 9]]},
        },
    ]
    s.write_json(tmp_path / "ds/ann/a.png.json", {"objects": objects})
    s.write_json(tmp_path / "ds/ann/b.png.json", {"objects": []})
    assert objects_of(tmp_path) == [
        ("a", [3, 4, 27, 30], ELL.sum()),
        ("b", [30, 0, 41, 11], 11 * 11 - 5 * 5),  # Both rings include their last pixels.
        ("c", [50, 1, 60, 10], None),
    ]
    assert len(read_dataset(tmp_path)) == 2


def test_no_code_in_a_cellpose_pickle_is_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "was run"), "w")

    picture(tmp_path / "a.png")
    masks = np.asfortranarray(ELL * 70_000).astype(">i4")
    np.save(tmp_path / "a_seg.npy", {"model": Payload(), "masks": masks})
    assert objects_of(tmp_path) == [("object", [3, 4, 27, 30], ELL.sum())]
    assert not (tmp_path / "was run").exists()


def test_a_pickle_that_claims_a_huge_memo_is_refused(tmp_path):
    picture(tmp_path / "a.png")
    np.save(path := tmp_path / "a_seg.npy", {"masks": ELL})
    path.write_bytes(path.read_bytes()[:128] + b"N" + pickle.LONG_BINPUT + b"\xff\xff\xff\x7f.")
    assert "not as Cellpose saves it" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "format"),
    [
        ("a.json", '[{"image": "a.png", "annotations": [{"coordinates": {"x": 1}}]}]', "Create ML"),
        ("a.json", '{"categories": {"label": {}}, "items": [{"annotations": []}]}', "Datumaro"),
        ("a.xml", "<Annotations><Region><Vertices><Vertex X='1'/></Vertices>", "Aperio"),
        ("a.txt", "684,8,273,116,0,0,0,0\n406,119,265,70,1,4,0,0\n", "VisDrone"),
        ("gt/gt.txt", "1,1,912,484,97,109,0,7,1\n", "MOTChallenge"),
        ("project.qpproj", "{}", "QuPath"),
        ("a.mat", "MATLAB", "MATLAB"),
        ("a.nii.gz", "", "NIfTI"),
    ],
)
def test_what_is_not_read_is_refused_by_name(name, text, format, tmp_path):
    picture(tmp_path / "a.png")
    s.write_text(tmp_path / name, text)
    assert format in (message := refusal(tmp_path))
    assert name in message and "which is not read" in message


def test_labels_that_were_not_used_are_named(tmp_path):
    s.write_voc(tmp_path, s.scenes_of("a.png", "b.png"))
    s.write_json(tmp_path / "a.geojson", [feature([square(0, 0, 9, 9)])])
    s.write_text(tmp_path / "Annotations/b.json", json.dumps({"mine": []}))
    s.write_image(tmp_path / "painted/a.png", Image.fromarray(ELL))
    text = "\n".join(found(check(tmp_path), "labels_not_used"))
    assert all(word in text for word in ("--format qupath", "b.json", "painted: 1 mask image"))
    assert found(check(tmp_path / "Annotations/a.xml"), "labels_not_used") == []
