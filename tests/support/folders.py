"""Write scenes in each file format."""

import json
from xml.sax.saxutils import escape

from PIL import Image

from support.references import as_coco
from support.scenes import scene

NAMES = ["cat", "traffic light", "café"]
SIZE = 512


def file_scene(seed=0, images=12):
    """Inside a square image, and without crowds, which most formats lack."""
    preds, targets = scene(seed, images)
    for image in preds + targets:
        image["boxes"] += 64
        image.pop("iscrowd", None)
    return preds, targets


def write_text(folder, images, layout="xyxy", names=NAMES):
    folder.mkdir(exist_ok=True)
    for number, image in enumerate(images):
        lines = []
        for row, (x1, y1, x2, y2) in enumerate(image["boxes"].tolist()):
            box = {"xyxy": [x1, y1, x2, y2], "xywh": [x1, y1, x2 - x1, y2 - y1]}.get(layout)
            box = box or [
                value / SIZE for value in ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)
            ]
            score, label = (
                [image["scores"][row].item()] if "scores" in image else [],
                int(image["labels"][row]),
            )
            numbers = box + score if layout == "yolo" else score + box
            lines.append(" ".join(map(str, [names[label] if names else label, *numbers])))
        (folder / f"img{number:02}.txt").write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return folder


def write_voc(folder, targets):
    folder.mkdir(exist_ok=True)
    for number, image in enumerate(targets):
        text = f"<annotation>\n<size><width>{SIZE}</width><height>{SIZE}</height></size>\n"
        for row, (box, label) in enumerate(zip(image["boxes"].tolist(), image["labels"].tolist())):
            corners = "".join(
                f"<{k}>{v}</{k}>" for k, v in zip(("xmin", "ymin", "xmax", "ymax"), box)
            )
            hard = int(image["difficult"][row]) if "difficult" in image else 0
            part = "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
            text += (
                f"<object>{part}<name>{escape(NAMES[label])}</name><difficult>{hard}</difficult>"
            )
            text += f"<bndbox>{corners}</bndbox></object>\n"
        (folder / f"img{number:02}.xml").write_text(text + "</annotation>\n", "utf-8")
    return [f"img{number:02}" for number in range(len(targets))]


def coco_content(preds, targets):
    dataset, results = as_coco(preds, targets)
    for image in dataset["images"]:
        image |= {"file_name": f"pictures/img{image['id']:02}.JPG", "width": SIZE, "height": SIZE}
    for category in dataset["categories"]:
        category["name"] = NAMES[category["id"] % 3]
    return dataset, results


def write_files(folder, files):
    """`files` has the text of each path, or the size of a picture."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, tuple):
            Image.new("L", content).save(folder / name)
        else:
            (folder / name).write_bytes(content.encode())
    return folder


def write_json(path, content):
    path.write_text(json.dumps(content, ensure_ascii=False), "utf-8")
    return path
