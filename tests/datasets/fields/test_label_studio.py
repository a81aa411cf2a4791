"""Label Studio's classes from other controls, tasks with several images, and JSON-MIN."""

from pathlib import Path

import pytest

from maskwright import check, read_dataset

from .. import scenes as s
from ..layouts import found, refusal
from .one_object import PERCENT


def save(data, tasks):
    s.write_images(data, [s.Scene("a.png", []), s.Scene("b.png", [])])
    s.write_json(data / "export.json", tasks)


def result(id, control, x=12.5, more=(), **answer):
    return {"id": id, "from_name": control, "value": PERCENT | {"x": x} | answer} | dict(more)


def task(*results, **data):
    return {"data": data or {"image": "a.png"}, "annotations": [{"result": results}]}


def objects_in(data, **options):
    dataset = read_dataset(data, **options)
    return {
        Path(x.name).stem: [dataset.classes[label] for label in x.instances.labels] for x in dataset
    }


def test_a_taxonomy_gives_its_last_word_unless_that_is_ambiguous(tmp_path):
    paths = [["Bird", "Wren"], ["Bird", "Other"], ["Fish", "Other"]]
    results = [result(n, "box", 10 * n) for n in (1, 2, 3)]
    results += [result(n, "kind", 10 * n, taxonomy=[path]) for n, path in enumerate(paths, 1)]
    save(tmp_path, [task(*results)])
    assert objects_in(tmp_path) == {"a": ["Wren", "Bird: Other", "Fish: Other"]}
    assert read_dataset(tmp_path).boxes[0].tolist() == pytest.approx([6.4, 12, 22.4, 36])


def test_other_answers_are_named_and_can_be_the_class(tmp_path):
    results = [result(1, "box", rectanglelabels=["bolt"]), result(1, "grade", choices=["worn"])]
    results += [{"id": 2, "from_name": "weather", "value": {"choices": ["rain"]}}]
    save(tmp_path, [task(*results, {"type": "relation", "from_id": 1, "to_id": 1})])
    text = "".join(found(check(tmp_path), "unread_field"))
    assert all(word in text for word in ("grade", "weather", "relation"))
    assert objects_in(tmp_path) == {"a": ["bolt"]}
    assert objects_in(tmp_path, class_attribute="grade") == {"a": ["worn"]}


def test_two_choices_and_no_label_are_refused_until_one_is_picked(tmp_path):
    save(tmp_path, [task(result(1, "part", choices=["nut"]), result(1, "grade", choices=["worn"]))])
    assert "--class-attribute picks one of part, grade" in refusal(tmp_path)
    assert objects_in(tmp_path, class_attribute="part") == {"a": ["nut"]}


@pytest.mark.parametrize(
    ("data", "first", "second"),
    [
        ({"left": "a.png", "right": "b.png"}, {"to_name": "left"}, {"to_name": "right"}),
        ({"image1": "a.png", "image2": "b.png"}, {"to_name": "img-1"}, {"to_name": "img-2"}),
        ({"pages": ["a.png", "b.png"]}, {"item_index": 0}, {"item_index": 1}),
    ],
)
def test_regions_go_to_their_own_image_of_a_task(data, first, second, tmp_path):
    results = (
        result(1, "x", more=second, labels=["nut"]),
        result(2, "y", more=first, labels=["pin"]),
    )
    save(tmp_path, [task(*results, **data)])
    assert objects_in(tmp_path) == {"a": ["pin"], "b": ["nut"]}


def test_an_image_that_is_only_for_reference_is_no_background(tmp_path):
    drawn = result(1, "x", more={"to_name": "scan"}, labels=["nut"])
    save(tmp_path, [task(drawn, example="a.png", scan="b.png")])
    assert objects_in(tmp_path) == {"b": ["nut"]}
    save(tmp_path, [task(drawn, left="a.png", right="b.png")])
    assert "may be on any of a.png (left), b.png (right)" in refusal(tmp_path)


def test_json_min_joins_a_region_and_takes_the_latest_annotation(tmp_path):
    def row(number, name):
        shapes = {"box": [PERCENT], "label": [PERCENT | {"labels": [name]}]}
        return {"image": "a.png", "id": 1, "annotation_id": number, "updated_at": number} | shapes

    save(tmp_path, [row(2, "nut"), row(1, "pin")])
    assert objects_in(tmp_path) == {"a": ["nut"]}
    assert "2 annotations" in found(check(tmp_path), "unsure_interpretation")[0]
