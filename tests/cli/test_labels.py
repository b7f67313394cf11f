"""Label files, and the outputs that they name."""

import json

import numpy as np
import pytest

from tvm_qcom import InputError
from tvm_qcom.artifact import Port
from tvm_qcom.cli import predictions, run
from tvm_qcom.tools import labels

NAMES = ["ant", "café au lait", "dog, hound"]
LINES = "\n".join(NAMES)


def top(given, *arrays, quant=()):
    """``given`` is a label file's text, or its labels."""
    given = labels.parse(given, "file") if isinstance(given, str) else given
    ports = [Port("y", array.shape, array.dtype.name, *quant) for array in arrays]
    return predictions.reader(ports, given)(arrays)


def names(given, classes):
    """What the first five classes of a classifier are called."""
    return [entry["label"] for entry in top(given, -np.arange(classes, dtype="float32")[None])]


@pytest.mark.parametrize(
    "data",
    [
        LINES.encode(),
        LINES.encode("cp1252"),
        "ant \r\ncafé au lait\r\n\r\ndog, hound\r\n\r\n".encode("utf-8-sig"),
        "ant\r\ncafé au lait\r\ndog, hound\r\n".encode("utf-16"),
        "ant\rcafe\u0301 au lait\rdog, hound".encode(),
        "0  ant\n1  café au lait\n2  dog, hound\n".encode(),
        "1:ant\n3:dog, hound\n2:café au lait\n".encode(),
        'id,name\n0,ant,\n"1","café au lait"\n2,"dog, hound"\n,,\n'.encode(),
        "class_id,name\n1,ant\n2,café au lait\n3,dog, hound\n".encode(),
        "[1] café au lait\n[0] ant\n[2] dog, hound".encode(),
        "0 - ant\n1 - café au lait\n2 - dog, hound".encode(),
        "name,id\ndog, hound,2\nant 0\ncafé au lait: 1".encode(),
        json.dumps({"model": "net", "labels": NAMES}).encode(),
        f"```\n{LINES}\n```\n".encode(),
        json.dumps(NAMES, indent=1).encode(),
        json.dumps(dict(enumerate(NAMES))).encode(),
        json.dumps({"hidden_size": 8, "id2label": dict(enumerate(NAMES))}).encode(),
        json.dumps({i: [f"n0{i}", name] for i, name in enumerate(NAMES)}).encode(),
        json.dumps({name: NAMES.index(name) for name in reversed(NAMES)}).encode(),
        str(dict(enumerate(NAMES))).encode(),
    ],
)
def test_label_files_as_people_save_them(tmp_path, data):
    (tmp_path / "labels").write_bytes(data)
    assert names(labels.read(tmp_path / "labels"), 3) == NAMES


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\n\nc\n", ["a", None, "c"]),
        ("\nb\nc\n", [None, "b", "c"]),
        ("0 a\n1\n2 c", ["a", None, "c"]),
        ("0 a\n2 c", ["a", None, "c"]),
        ("1 b\n2 c", [None, "b", "c"]),
        ("0 a\n1 b\n2 c\n3 other", ["a", "b", "c"]),
        ("background\na\nb\nc", ["a", "b", "c"]),
        ("0 __background__\n1 a\n2 b\n3 c", ["a", "b", "c"]),
        ('["a", null, "c"]', ["a", None, "c"]),
        ("0\n1\n2", ["0", "1", "2"]),
        ("1 euro\n2 euro\n3 euro", ["1 euro", "2 euro", "3 euro"]),
        ("1 cent\n2 pence\n5 euro", ["1 cent", "2 pence", "5 euro"]),
        ("Mazda 3\nFormula 1\nArea 2", ["Mazda 3", "Formula 1", "Area 2"]),
        ("none\n1 star\n2 moons", ["none", "1 star", "2 moons"]),
        ("0.0,a\n1.0,b\n2E+00,c", ["a", "b", "c"]),
        ("[PAD]\n{\n[", ["[PAD]", "{", "["]),
    ],
)
def test_no_name_is_shifted(text, expected):
    assert names(text, 3) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb", "2 labels, and the model has 3 classes.*whether 'a' is class 0"),
        ("0 a\n1 b", "2 labels, and the model has 3 classes"),
        ("background\nb", "2 labels, and the model has 3 classes"),
        ("a\nb\nc\nd", "4 labels, and the model has 3 classes"),
        ("a\nb\nc\nd\ne\nf", "6 labels of file fit none of the outputs"),
        ("\n", "holds no labels"),
        ("a\0b", "NUL"),
        ('["a",\n"b",\n"c"', "not valid JSON"),
        ('{"hidden_size": 8, "act": "gelu"}', "where a new class index belongs"),
        ('[{"id": 0}, {"id": 1}, {"id": 2}]', "where a class name belongs"),
        ("item {\nid: 1\n}", "pbtxt"),
    ],
)
def test_what_is_unclear_gets_a_message(text, message):
    with pytest.raises(InputError, match=message):
        names(text, 3)


def test_a_missing_or_endless_file_is_refused():
    for path in ("missing", "/dev/zero"):
        with pytest.raises(InputError, match=path):
            labels.read(path)


def test_imagenets_labels_fit_a_model_with_a_background_class():
    assert names("\n".join(f"n{i}" for i in range(1000)), 1001)[:2] == ["background", "n0"]


def test_quantized_scores_are_given_as_real_values():
    best = top(LINES, np.array([[10, 30, 20]], np.uint8), quant=(0.5, 10))[0]
    assert best == {"index": 1, "label": NAMES[1], "score": 10}


def test_maps_of_classes_or_of_scores_give_shares():
    classes = np.array([[[2, 2], [2, 0]]])
    scores = np.eye(3, dtype=np.float32)[classes]
    for array in (classes, scores):
        found = [(entry["label"], entry["share"]) for entry in top(LINES, array)]
        assert found == [(NAMES[2], 0.75), (NAMES[0], 0.25)]
    with pytest.raises(InputError, match="counts from 1"):
        top("1 a\n2 b", classes)


@pytest.mark.parametrize(
    "text", [LINES, f"???\n{LINES}", "1 a\n3 dog, hound", "a\n\ndog, hound\nb"]
)
def test_detections_are_named_up_to_their_count_in_either_order(text):
    boxes, count = np.zeros((1, 3, 4)), np.array([1.0])
    classes, scores = np.array([[2.0, 0, 1]]), np.array([[0.5, 0.1, 0.1]])
    for outputs in ((boxes, classes, scores, count), (scores, boxes, count, classes)):
        assert top(text, *outputs) == [{"index": 2, "label": NAMES[2], "score": 0.5}]


def test_the_padding_of_a_detector_is_no_class_and_hides_no_range():
    scores, classes = np.full(10, np.nan, "float32"), np.full(10, -1)
    assert top(LINES, scores, classes) == []
    scores[:2], classes[:2] = (0.75, 0.5), 2
    assert top(LINES, scores, classes) == [{"index": 2, "label": "dog, hound", "share": 1}]
    line = run._output_line(Port("y", scores.shape, "float32"), scores)
    assert line.endswith("from 0.5 to 0.75, and 8 NaN")
