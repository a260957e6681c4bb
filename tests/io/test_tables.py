"""Tables with any header or none, and files whose columns are stated."""

import pytest
from support.folders import write_files, write_json

from torchmap import InputError, TorchmapWarning, evaluate
from torchmap.geometry.boxes import convert_boxes
from torchmap.io import read_detections, read_ground_truth

# Two images with three boxes, as `image, class, x1, y1, x2, y2, score`.
ROWS = [
    ("a", "cat", 10, 20, 110, 70, 0.9),
    ("a", "big dog", 200, 100, 260, 300, 0.8),
    ("b", "cat", 30.5, 40, 90, 80, 0.7),
]
BOXES = [list(row[2:6]) for row in ROWS]


def lines(template):
    return [
        template.format(
            i=i, c=c, k=int(c != "cat"), s=s, x1=x1, y1=y1, x2=x2, y2=y2, w=x2 - x1, h=y2 - y1,
            cx=(x1 + x2) / 2, cy=(y1 + y2) / 2,
        )
        for i, c, x1, y1, x2, y2, s in ROWS
    ]  # fmt: skip


@pytest.fixture
def table(tmp_path):
    def write(header, template, *more, name="table.csv"):
        text = "\n".join([header, *lines(template), *more])
        return write_files(tmp_path, {name: text}) / name

    return write


def assert_rows(side):
    assert convert_boxes(side.boxes, side.box_format, "xyxy").tolist() == BOXES
    assert [side.images[image].stem for image in side.image] == ["a", "a", "b"]
    assert [side.categories[k].name for k in side.category] == ["cat", "big dog", "cat"]
    if "scores" in side.columns:
        assert side.columns["scores"].tolist() == [0.9, 0.8, 0.7]


@pytest.mark.parametrize(
    "header, template, size",
    [
        ("", "{i}.jpg,{x1},{y1},{x2},{y2},{c}", None),
        ("sep=;", "{i}.jpg;{x1};{y1};{x2};{y2};{c}", None),
        ("0,1,2,3,4,5", "{i}.jpg,{c},{x1},{y1},{x2},{y2}", None),
        ("image_id,width,height,bbox,label", '{i},640,480,"[{x1}, {y1}, {w}, {h}]",{c}', 640),
        ("file,class,width,height,x0,y0,x1,y1", "{i},{c},640,480,{x1},{y1},{x2},{y2}", 640),
        ("file,class,width,height,x,y,b_width,b_height", "{i},{c},640,480,{x1},{y1},{w},{h}", 640),
        (
            "file,class,xmin,ymin,xmax,ymax,width,height",
            "{i},{c},{x1},{y1},{x2},{y2},{w},{h}",
            None,
        ),
        ("file,class,x,y,width,height,id,area", "{i},{c},{x1},{y1},{w},{h},1,2", None),
        ("name,labels,cx,cy,w,h,img_w,img_h", "{i},{c},{cx},{cy},{w},{h},640,480", 640),
        (",image,class,name,x1,y1,x2,y2", "0,{i},{k},{c},{x1},{y1},{x2},{y2}", None),
        (
            "file,class,x1,y1,x2,y2,x3,y3,x4,y4",
            "{i},{c},{x1},{y1},{x2},{y1},{x2},{y2},{x1},{y2}",
            None,
        ),
    ],
)
def test_headers(header, template, size, table):
    truth = read_ground_truth(table(header, template))
    assert_rows(truth)
    assert [image.size for image in truth.images] == [size and (640, 480)] * 2
    assert (truth.corners is not None) == ("x4" in header)


@pytest.mark.parametrize(
    "header, template, arguments",
    [
        ("image_path,xmin,ymin,xmax,ymax,scores,label", "{i},{x1},{y1},{x2},{y2},{s},{c}", {}),
        ("", "{i},{c},{s},{x1},{y1},{x2},{y2}", {}),
        ("", "{i};{x1};{y1};{w};{h};{s};{c}", {"box_format": "xywh"}),
        (
            "image,class,conf,x,y,width,height",
            "{i},{c},{s},{cx},{cy},{w},{h}",
            {"format": "cxcywh"},
        ),
        ("image,class,conf,bbox", "{i},{c},{s},({x1} {y1} {x2} {y2})", {"format": "xyxy"}),
        (
            "Run 7\npic,p,q,r,s,t,u",
            "{i},{s},{cx},{cy},{w},{h},{c}",
            {"columns": "image score cx cy w h class"},
        ),
        ("", "{i} {x1} {y1} {c} {w} {h} {s}", {"columns": "image,x1,y1,class,width,height,score"}),
        ("", '{i},"[{x1},{y1},{w},{h}]",{s},{c},1,2', {"columns": "image,bbox,score,class,..."}),
    ],
)
def test_detections(header, template, arguments, table):
    assert_rows(read_detections(table(header, template), **arguments))


@pytest.mark.parametrize(
    "header, template, message",
    [
        ("", "{i},{k},{x1},{y1},{x2},{y2}", "no header"),
        ("pic,a,b,c,d,kind", "{i},{x1},{y1},{x2},{y2},{c}", "no header"),
        ("file,class,x1,y1,x2,y2,x3,y3", "{i},{c},1,1,9,1,5,5", "no header"),
        ("file,class,width,height,x,y,dx,dy", "{i},{c},640,480,{x1},{y1},{w},{h}", "image's size"),
        ("file,x,y,width,height,w,h", "{i}{x1},{x1},{y1},{w},{h},640,480", "image's size"),
        ("file,class,x1,y1,x2,y2", "{i},{c},{x1},{y1},{w},{h}", "inverted"),
    ],
)
def test_an_unclear_table_offers_columns(header, template, message, table):
    with pytest.raises(InputError, match=rf"{message}.*read_ground_truth\(columns\)"):
        read_ground_truth(table(header, template))


@pytest.mark.parametrize(
    "columns, message",
    [
        ("image,klass,x,y,w,h,score", "have 'klass'"),
        ("image,class,x,y,w,w,score", "w twice"),
        ("image,class,x,y,x2,h,score", "need one box"),
        ("image,class,x,y,w,h,_", "need a score"),
        ("image,...,x,y,w,h,score", r"have '\.\.\.'"),
        ("image,class,x,y,w,score,h,_,_", "line 2"),
        ("image,class,x,y,w,h,score", r"line 2.*end the columns with '\.\.\.'"),
    ],
)
@pytest.mark.parametrize("separator", " ,")
def test_columns_that_do_not_fit(columns, message, separator, table):
    template = "{i} {k} {x1} {y1} {w} {h} {s} 7".replace(" ", separator)
    with pytest.raises(InputError, match=message):
        read_detections(table("", template), columns=columns.replace("h,_,_", "_,_,h"))


def test_rows_without_an_object_list_their_images(table):
    more = "c,cat,0,0,0,0", "d,,,,,", "e,cat,0.0,0.0,0.0,0.0", ",,,,,", "f,NaN,NaN,NaN,NaN,NaN"
    truth = read_ground_truth(
        table("image,class,x1,y1,x2,y2", "{i},{c},{x1},{y1},{x2},{y2}", *more)
    )
    assert_rows(truth)
    assert [image.stem for image in truth.images] == list("abcdef")
    for line, message in (
        ("c cat 1 2 30 40", "not separated"),
        ('c,"cat,1,2,30,40', "end of data"),
    ):
        with pytest.raises(InputError, match=f"line 5.*{message}"):
            read_ground_truth(table("image,class,x1,y1,x2,y2", "{i},{c},1,2,30,40", line))


@pytest.mark.parametrize(
    "row", ["c.jpg,0,0,0,0,0", "c.jpg,0.0,0.0,0.0,0.0,", "my old car.jpg,,,,,"]
)
def test_a_table_without_a_header_may_begin_with_an_empty_image(row, table):
    truth = read_ground_truth(table(row, "{i}.jpg,{x1},{y1},{x2},{y2},{c}"))
    assert_rows(truth)
    assert len(truth.images) == 3


@pytest.mark.parametrize("name", ["boxes.txt", "boxes.dat"])
def test_one_text_file_for_all_images_offers_columns(name, table):
    path = table("", "{i}.jpg {c} {x1} {y1} {x2} {y2}", name=name)
    with pytest.raises(InputError, match=r"read_ground_truth\(columns\)"):
        read_ground_truth(path)
    assert_rows(read_ground_truth(path, columns="image,class,x1,y1,x2,y2"))


def test_titles_and_separators_as_spreadsheets_write_them(table):
    template = '{i};{x1};{y1};{x2};{y2};"{c}";;'
    path = table("Exported on Monday morning;;;;;", template, "c;;;;;")
    path.write_text(path.read_text().replace(".5", ",5"))
    assert_rows(read_ground_truth(path))
    path.write_text(path.read_text().replace("260", "1.260"))
    with pytest.raises(InputError, match=r"line 3.*1\.260 may be thousands"):
        read_ground_truth(path)


def test_tables_without_a_class(table):
    box = "{i},{x1},{y1},{x2},{y2}"
    found = table("image,x1,y1,x2,y2,score", box + ",{s}", name="found.csv")
    for header, end in (("", ""), (",class", ",tree")):
        result = evaluate(found, table("image,x1,y1,x2,y2" + header, box + end))
        assert (result.scalars()["map"], *result.class_names) == (1, end[1:] or "object")
    classes = table("image,x1,y1,x2,y2,class", box + ",{c}")
    with pytest.raises(InputError, match=r"found.csv has no class column.*columns"):
        evaluate(found, classes)
    cats = evaluate(read_detections(found, names=["cat"]), classes).per_class()
    assert dict(zip(cats["name"], cats["ap"])) == {
        "cat": pytest.approx((51 + 50 * 2 / 3) / 101),
        "big dog": 0,
    }
    with pytest.warns(TorchmapWarning, match="one class.*'species'"):
        read_ground_truth(table("image,x1,y1,x2,y2,species", box + ",{c}"))


def test_an_image_id_is_no_file_name(tmp_path):
    images = [{"id": 1, "file_name": "2.jpg"}, {"id": 2, "file_name": "1.jpg"}]
    rows = [{"image_id": 1, "category_id": 5, "bbox": [10, 10, 50, 50]}]
    truth = write_json(tmp_path / "gt.json", {"images": images, "annotations": rows})
    for heading, value in (
        ("image_id", 1),
        ("image_id", 1.0),
        ("file_name", 2),
        ("image", "2.jpg"),
    ):
        text = f"{heading},category_id,x,y,w,h,score\n{value},5,10,10,50,50,0.9"
        found = write_files(tmp_path, {"found.csv": text}) / "found.csv"
        assert evaluate(found, truth).scalars()["map"] == 1
    text = "image_id,file_name,category_id,x,y,w,h\n1,2.jpg,5,10,10,50,50\n2,1.jpg,,,,,"
    truth = write_files(tmp_path, {"gt.csv": text}) / "gt.csv"
    assert evaluate([rows[0] | {"score": 1}], truth).scalars()["map"] == 1


def test_a_prediction_string_in_another_layout(table):
    path = table("image_id,PredictionString", "{i},{k} {s} {x1} {y1} {w} {h}", "c,")
    for arguments in ({"format": "xywh"}, {"columns": "_,score,x,y,w,h"}):
        found = read_detections(path, **arguments)
        assert convert_boxes(found.boxes, found.box_format, "xyxy").tolist() == BOXES
        assert len(found.images) == 3


def test_an_angle_is_not_dropped_in_silence(table):
    with pytest.warns(TorchmapWarning, match="angle is not read"):
        read_ground_truth(table("image,class,cx,cy,w,h,angle", "{i},{c},{cx},{cy},{w},{h},30"))


def test_two_sequences_do_not_share_their_frames(tmp_path):
    write_files(tmp_path, dict.fromkeys(["one.txt", "two.txt"], "1,7,10,10,50,50"))
    with pytest.raises(InputError, match=r"two.txt, line 1.*one sequence at a time"):
        read_ground_truth(tmp_path, columns="image,_,x,y,w,h")
