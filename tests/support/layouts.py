"""One scene in every layout that is read. Each writer returns a path and the reader's arguments."""

import gzip
import json

from PIL import Image

from support.folders import NAMES, SIZE, coco_content, write_json, write_text, write_voc


def rows(images):
    """`(stem, label, x1, y1, x2, y2, scores)`, where `scores` is a list of one or none."""
    for number, image in enumerate(images):
        for row, box in enumerate(image["boxes"].tolist()):
            scores = [image["scores"][row].item()] if "scores" in image else []
            yield f"img{number:02}", int(image["labels"][row]), *box, scores


def per_image(folder, images, line, suffix=".txt", join="\n".join):
    folder.mkdir(parents=True)
    for stem in (f"img{number:02}" for number in range(len(images))):
        lines = [line(*row[1:]) for row in rows(images) if row[0] == stem]
        (folder / (stem + suffix)).write_text(join(lines), "utf-8")
    return folder


def words(*values):
    return " ".join(map(str, values))


def csv(folder, images, rng):
    separator = rng.choice(",;\t")
    header = ["File Name", "CLASS", "x_min", "Y Min", "xMax", "ymax", "Confidence"]
    table = [[f"{s}.jpg", NAMES[k], *box, *(score or [1])] for s, k, *box, score in rows(images)]
    table += [[f"img{n:02}.jpg", *[""] * 6] for n in range(len(images))]
    order = rng.sample(range(7), 7)
    lines = [separator.join(str(row[i]) for i in order) for row in [header, *table]]
    lines[1:] = [line.replace(".0", ",0") if separator == ";" else line for line in lines[1:]]
    folder.mkdir()
    (folder / "README.txt").write_text("Exported for you")
    (folder / "boxes.csv").write_text("\n".join(["My export", *lines]), "utf-8")
    return folder, {}


def packed_coco(folder, images, rng):
    dataset, results = coco_content([{"scores": i["labels"] * 1.0} | i for i in images], images)
    content = dataset | {"annotations": results} if "scores" in images[0] else dataset
    for category in content["categories"]:
        category["name"] = rng.choice([str.upper, str.title])(category["name"]).replace(" ", "_")
    path = folder.with_suffix(".json.gz")
    path.write_bytes(gzip.compress(json.dumps(content).encode()))
    return path, {}


def labelme(folder, images, rng):
    def shape(label, x1, y1, x2, y2, scores):
        points = rng.choice([[[x2, y1], [x1, y2]], [[x1, y1], [x2, y1], [x2, y2]]])
        kind = "rectangle" if len(points) == 2 else "polygon"
        return {
            "label": NAMES[label],
            "points": points,
            "shape_type": kind,
            "score": (scores or [None])[0],
        }

    size = {"imageWidth": SIZE, "imageHeight": SIZE}
    return per_image(folder, images, shape, ".json", lambda s: json.dumps({"shapes": s} | size)), {}


def polygons(folder, images, rng):
    tracked = rng.random() < 0.5

    def line(label, *box_and_scores):
        (x1, y1, x2, y2), scores = (v / SIZE for v in box_and_scores[:4]), box_and_scores[4]
        box, outline = [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1], [x1, y1, x2, y1, x1, y2]
        return words(f"{label:.18e}", *rng.choice([box, outline]), *scores, *[7] * tracked)

    return per_image(folder, images, line), {"names": NAMES, "image_size": (SIZE, SIZE)}


def pose(folder, images, rng):
    def line(label, *box_and_scores):
        x1, y1, x2, y2 = (value / SIZE for value in box_and_scores[:4])
        box = (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1
        return words(label, *box, x1, y1, 2, x2, y2, 1, 0, 0, 0, *box_and_scores[4])

    return per_image(folder, images, line), {"names": NAMES, "image_size": (SIZE, SIZE)}


def data_yaml(folder, images, rng):
    (folder / "valid" / "images").mkdir(parents=True)
    for file in write_text(folder / "valid" / "labels", images, "yolo", None).iterdir():
        suffix = rng.choice([".png", ".jfif", ".TIF"])
        Image.new("L", (SIZE, SIZE)).save(folder / "valid" / "images" / (file.stem + suffix))
        if not file.read_text():
            file.unlink()
    path = write_json(
        folder / "data.yaml", {"path": "/gone", "val": "../valid/images", "names": NAMES}
    )
    return rng.choice([(path, {}), (folder / "valid" / "labels", {"names": path})])


def cvat(folder, images, rng):
    text = ""
    for number in range(len(images)):
        text += f'<image id="{number}" name="a/img{number:02}.dcm" width="{SIZE}" height="{SIZE}">'
        for stem, label, x1, y1, x2, y2, _ in rows(images):
            box = f'<box label="{NAMES[label]}" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>'
            text += box * (stem == f"img{number:02}")
        text += "</image>"
    folder.with_suffix(".xml").write_text(f"<annotations>{text}</annotations>", "utf-8")
    return folder.with_suffix(".xml"), {}


def dota(folder, images, rng):
    def line(label, x1, y1, x2, y2, _):
        return words(x1, y1, x2, y1, x2, y2, x1, y2, NAMES[label], 0)

    return per_image(folder, images, line, join=lambda lines: "\n".join(["gsd:0.1", *lines])), {}


def voc(folder, images, rng):
    write_voc(folder, images)
    return folder, {}


def per_class(folder, images, rng):
    folder.mkdir()
    for label, name in enumerate(NAMES):
        lines = [words(stem, *s, *box) for stem, k, *box, s in rows(images) if k == label]
        (folder / f"comp4_det_test_{name.replace(' ', '_')}.txt").write_text("\n".join(lines))
    return folder, {}


def darknet(folder, images, rng):
    frames = [
        {"frame_id": n, "filename": f"data/img{n:02}.jpg", "objects": []}
        for n in range(len(images))
    ]
    for stem, label, x1, y1, x2, y2, (score,) in rows(images):
        box = [value / SIZE for value in ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)]
        place = dict(zip(("center_x", "center_y", "width", "height"), box))
        found = {"class_id": label, "name": NAMES[label], "confidence": score}
        frames[int(stem[3:])]["objects"].append(found | {"relative_coordinates": place})
    return write_json(folder.with_suffix(".json"), frames), {"image_size": (SIZE, SIZE)}


def ultralytics_json(folder, images, rng):
    results = [
        {"image_id": stem, "file_name": f"{stem}.jpg", "category_id": label + 1, "score": score}
        | {"bbox": [x1, y1, x2 - x1, y2 - y1]}
        for stem, label, x1, y1, x2, y2, (score,) in rows(images)
    ]
    return write_json(folder.with_suffix(".json"), results), {"names": NAMES}


def text(folder, images, rng):
    return write_text(folder, images), {}


def yolo(folder, images, rng):
    arguments = {"names": NAMES, "image_size": (SIZE, SIZE)}
    stated = rng.choice([{}, {"format": "cxcywh"}, {"box_format": "cxcywh"}])
    return write_text(folder, images, "yolo", None), arguments | stated


def headless(folder, images, rng):
    table = [[f"{stem}.jpg", *box, *score, NAMES[k]] for stem, k, *box, score in rows(images)]
    table += [[f"img{n:02}.jpg", *[""] * 5] for n in range(len(images))]
    folder.with_suffix(".csv").write_text("\n".join(",".join(map(str, r)) for r in table), "utf-8")
    return folder.with_suffix(".csv"), {}


def stated(folder, images, rng):
    """In any order, with any separator, and in one file or in one for each image."""
    names = ["class", "x", "y", "w", "h", "_", *["score"] * ("scores" in images[0])]
    separator, names = rng.choice(" ,;\t"), rng.sample(names, len(names))

    def line(label, x1, y1, x2, y2, scores):
        cells = {"class": NAMES[label], "x": x1, "y": y1, "w": x2 - x1, "h": y2 - y1, "_": -1}
        return separator.join(str((cells | dict(zip(["score"], scores)))[name]) for name in names)

    if rng.random() < 0.5:
        return per_image(folder, images, line), {"columns": names}
    lines = [stem + separator + line(*row) for stem, *row in rows(images)]
    lines += [separator.join([f"img{n:02}", *"0" * len(names)]) for n in range(len(images))]
    folder.write_text("\n".join([separator.join("abcdefg"), *lines]), "utf-8")
    return folder, {"columns": ",".join(["image", *names])}


EITHER = [csv, packed_coco, labelme, polygons, pose, text, yolo, headless, stated]
GROUND_TRUTH = [*EITHER, data_yaml, cvat, dota, voc]
DETECTIONS = [*EITHER, per_class, darknet, ultralytics_json]
