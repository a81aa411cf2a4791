"""The columns of tables: unusual names, angles, groups, mask files, and none at all."""

import numpy as np
import pytest
from PIL import Image

from maskwright import Kind, check, read_dataset

from .. import scenes as s
from ..layouts import assert_holds, found, refusal
from .one_object import SCENE


def save(data, text, separator=","):
    s.write_images(data / "images", [SCENE])
    s.write_text(data / "labels.csv", text.replace(",", separator))


@pytest.mark.parametrize(
    "text",
    [
        "filename,xmin,ymin,xmax,ymax,part\na.png,8,12,24,36,bolt",
        "filename,Site,Species,xmin,ymin,xmax,ymax\na.png,north,bolt,8,12,24,36",
        "filename,source,part,ok,xmin,ymin,xmax,ymax\na.png,lab,bolt,yes,8,12,24,36",
        "image_name,label_name,x1,y1,w,h\na.png,bolt,8,12,16,24",
        "photo,label,bbox-0,bbox-1,bbox-2,bbox-3\na.png,bolt,12,8,36,24",
        "image,class,cx,cy,w,h,angle\na.png,bolt,16,24,24,16,90",
        "image,class,cx,cy,w,h,Angle (rad)\na.png,bolt,16,24,24,16,1.5707963",
        "image,class,x1,y1,x2,y2,x3,y3,x4,y4\na.png,bolt,8,20,18,12,24,28,14,36",
        "bolt,8,12,16,24,a.png,64,48",
        "bolt,8E+00,12,16,24,a.png,64,48,,",
        "a.png,64,48,bolt,8,12,24,36",
        "a.png,bolt,8,12,24,36",
        "patientId,x,y,width,height,finding\na,8,12,16,24,bolt",
        "Scan name,class,xmin,ymin,xmax,ymax\na.png,bolt,8,12,24,36",
    ],
)
@pytest.mark.parametrize(("title", "separator"), [("", ","), ("Parts of May\r\n\r\n", ";")])
def test_one_box_in_many_layouts(text, title, separator, tmp_path):
    save(tmp_path, title + text, separator)
    dataset = read_dataset(tmp_path)
    assert (dataset.classes, dataset.boxes.round(3).tolist()) == (("bolt",), [[8, 12, 24, 36]])


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ("image,part,site,x1,y1,x2,y2\na.png,bolt,north,8,12,24,36", "--class-attribute"),
        ("image,cx,cy,w,h,angle\na.png,16,24,24,16,1.5", "angle_degrees or angle_radians"),
        ("image,cx,cy,w,h,angle\na.png,0.3,0.4,0.2,0.1,30", "in pixels"),
        ("a.png,8,12,16,24,bolt\na.png,40,30,16,9,bolt", "filename,x,y,w,h,class"),
        ("image,a,b,c,d,class\na.png,8,12,24,36,bolt", "no box is known in the columns"),
    ],
)
def test_ambiguous_tables_are_refused_with_the_cure(text, cure, tmp_path):
    save(tmp_path, text)
    assert "labels.csv" in (message := refusal(tmp_path)) and cure in message


def test_open_images_groups_are_crowds(tmp_path):
    header = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsGroupOf,IsInside"
    save(
        tmp_path, f"{header}\na,xclick,bolt,1,.1,.3,.2,.6,1,0,-1\na,xclick,bolt,1,.5,.9,.2,.6,0,1,0"
    )
    inspection = check(tmp_path)
    assert (inspection.usable().kinds.tolist(), inspection.findings) == ([0, Kind.CROWD], [])


def test_a_repeated_column_and_a_cell_past_the_header_are_named(tmp_path):
    save(tmp_path, "image,class,x1,y1,x2,y2,class\na.png,bolt,8,12,24,36,worn,late")
    inspection = check(tmp_path)
    assert_holds(inspection.usable(), [SCENE])
    [warning] = found(inspection, "unread_field")
    assert "class column 7 (such as 'worn'), column 8 (such as 'late')" in warning


@pytest.mark.parametrize("header", ["", "path,x1,y1,x2,y2,label,mask_path\n"])
def test_rows_that_name_mask_files(header, tmp_path):
    s.write_images(tmp_path / "images", scenes := s.scenes_of("a.png", "b.png", shape="ell"))
    for scene in scenes:
        for number, thing in enumerate(scene.things):
            name = f"masks/{scene.stem}/mask_{number}.png"
            s.write_image(tmp_path / name, Image.fromarray(thing.mask(64, 48) * np.uint8(255)))
            header += ",".join(map(str, [scene.name, *thing.box, thing.label, name])) + "\n"
    s.write_text(tmp_path / "labels.csv", header)
    inspection = check(tmp_path)
    assert_holds(inspection.usable(), s.expect(scenes, masks=True))
    assert inspection.findings == []


@pytest.mark.parametrize("column", ["label_id", "LabelID", "categoryId"])
def test_a_class_number_is_the_class_where_there_is_no_name(column, tmp_path):
    save(tmp_path, f"image,{column},xmin,ymin,xmax,ymax\na.png,3,8,12,24,36\na.png,5,30,9,44,30")
    assert read_dataset(tmp_path).classes == ("3", "5")


def test_an_objects_number_does_not_name_its_image(tmp_path):
    save(tmp_path, "object_id,source_file,class,xmin,ymin,xmax,ymax\n1,a.png,bolt,8,12,24,36")
    assert_holds(read_dataset(tmp_path), [SCENE])
