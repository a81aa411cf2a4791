"""One object in every text format, with a place in it for fields of a test's own."""

import json
from xml.etree import ElementTree

import numpy as np
import roifile

from .. import scenes as s

SCENE = s.Scene("a.png", [s.Thing("bolt", (8, 12, 24, 36))])
CORNERS = [[8, 12], [24, 12], [24, 36], [8, 36]]
PERCENT = {"x": 12.5, "y": 25, "width": 25, "height": 50}
WRITERS = {}


def writer(function):
    WRITERS[function.__name__.replace("_", "-")] = function
    return function


def save(format, data, fields):
    s.write_images(data, [SCENE])
    WRITERS[format](data, fields)


def tags(fields):
    return "".join(f"<{key}>{value}</{key}>" for key, value in fields.items())


def table(data, row):
    s.write_text(data / "labels.csv", f"{','.join(row)}\n{','.join(map(str, row.values()))}\n")


@writer
def coco(data, fields):
    document = s.coco_document([SCENE], {"bolt": 1})
    document["annotations"][0] |= fields
    s.write_json(data / "labels.json", document)


@writer
def voc(data, fields):
    root = s.voc_document(SCENE)
    root.find("object").extend(ElementTree.fromstring(f"<a>{tags(fields)}</a>"))
    s.write_text(data / "a.xml", ElementTree.tostring(root, "unicode"))


@writer
def via(data, fields):
    document = s.via_document(data, [SCENE])
    [image] = document.values()
    image["regions"][0]["region_attributes"] |= fields
    s.write_json(data / "via.json", document)


@writer
def labelme(data, fields):
    s.write_json(data / "a.json", {"shapes": [{"label": "bolt", "points": CORNERS} | fields]})


@writer
def supervisely(data, fields):
    points = {"exterior": [[8, 12], [23, 35]], "interior": []}
    figure = {"classTitle": "bolt", "geometryType": "rectangle", "points": points}
    s.write_json(data / "a.png.json", {"objects": [figure | fields]})


@writer
def cvat(data, fields):
    own = "".join(f' {key}="{value}"' for key, value in fields.items())
    box = f'<box label="bolt" xtl="8" ytl="12" xbr="24" ybr="36"{own}/>'
    s.write_text(
        data / "labels.xml", f'<annotations><image name="a.png">{box}</image></annotations>'
    )


@writer
def label_studio(data, fields):
    result = {"from_name": "box", "value": PERCENT | {"rectanglelabels": ["bolt"]} | fields}
    task = {"data": {"image": "a.png"}, "annotations": [{"result": [result]}]}
    s.write_text(data / "labels.json", json.dumps([task]))


@writer
def qupath(data, fields):
    geometry = {"type": "Polygon", "coordinates": [CORNERS]}
    properties = {"classification": {"name": "bolt"}} | fields
    s.write_json(
        data / "a.geojson", {"type": "Feature", "geometry": geometry, "properties": properties}
    )


@writer
def imagej(data, fields):
    roi = roifile.ImagejRoi.frompoints(np.array(CORNERS))
    roi.props = "".join(f"{key}: {value}\n" for key, value in ({"class": "bolt"} | fields).items())
    roi.tofile(data / "a.roi")


@writer
def csv_boxes(data, fields):
    box = {"xmin": 8, "ymin": 12, "xmax": 24, "ymax": 36}
    table(data, {"image": "a.png", "class": "bolt"} | box | fields)


@writer
def csv_runs(data, fields):
    runs = " ".join(f"{48 * x + 13} 24" for x in range(8, 24))
    table(data, {"ImageId": "a.png", "class": "bolt", "EncodedPixels": runs} | fields)
