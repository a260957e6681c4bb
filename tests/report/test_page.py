"""The page as its reader meets it: words, keys, search, and a narrow screen."""

import json

import numpy as np
import pytest
from PIL import Image
from support.references import as_coco
from support.scenes import keypoint_scene, pred, scene, target, with_ids

from torchmap import analysis, evaluate
from torchmap.cli.arguments import main
from torchmap.report.verdicts import judged_calibration

MARKUP = ["<img src=x onerror=alert(1)>", "</script><b>bold</b>", "/*script*/ & <!--"]
BOX, ELSEWHERE = [[0, 0, 9, 9]], [[50, 50, 60, 60]]


def with_pictures(folder, preds, targets, ids, **options):
    for name in ids:
        Image.new("RGB", (220, 220), "grey").save(folder / f"{name}.png")
    return evaluate(preds, with_ids(targets, ids), **options)


def test_names_stay_text_and_the_table_sorts(show, tmp_path):
    ids = [f"<b onclick=x>{number}" for number in range(12)]
    result = with_pictures(tmp_path, *scene(0), ids, class_names=MARKUP)
    titles = {"title": MARKUP[0], "baseline_title": MARKUP[1]}
    page = show(result, tmp_path, baseline=result, slices={MARKUP[0]: ids}, **titles)
    page.click("#classes th:nth-child(3) button")
    by_ap = [MARKUP[index] for index in result.per_class()["ap"].argsort()[::-1]]
    assert page.locator("#classes td:first-child").all_text_contents() == by_ap
    page.click("figure button")
    page.click("#marks button")
    assert any(name in page.inner_text("#label") for name in MARKUP)
    assert page.locator("img, [onclick], td b, dd b, #viewer b").count() == 0


def test_classes_can_be_searched_and_selected(show):
    page = show(evaluate(*scene(0), class_names=["Café", "traffic_light", "cat-fish", "sea_lion"]))
    for typed, name in [("cafe", "Café"), ("Traffic light ", "traffic_light"), ("tfi", "cat-fish")]:
        page.fill("#search", typed)
        assert page.locator("#classes td:first-child").all_text_contents() == [name]
        page.click("#classes td:last-child")
        assert page.inner_text("#class :checked") == name
    page.fill("#search", "sea lion")
    assert page.inner_text("#classes") == "None."
    left_out = page.inner_text("#left-out")
    assert "1 class without targets" in left_out and "sea_lion" in left_out
    page.fill("#search", "")
    page.fill("#least", "999")
    assert page.inner_text("#classes") == "None."


def test_a_class_without_targets_gets_no_threshold(show):
    found = pred(BOX + ELSEWHERE, [0.9, 0.8], [0, 1])
    page = show(evaluate([found], [target(BOX)], class_names=["cat", "dog", "bird"]))
    assert page.locator("#goals td:first-child").all_text_contents() == ["cat"]
    assert "suggestion: (50, 50) to (60, 60)" in page.inner_text("#suspects")


def test_the_nms_table_is_that_of_separate_runs(show):
    inputs = scene(0)
    rows = show(evaluate(*inputs)).locator("#nms tbody tr").all_inner_texts()
    for threshold, value, _ in map(str.split, rows):
        run = evaluate(*inputs, nms_iou_threshold=None if threshold == "none" else float(threshold))
        assert value == f"{run.scalars()['map']:.4f}"
    assert len(rows) == 5


def test_pooled_classes_are_explained(show):
    preds = [pred(BOX, [(k + 1) / 30], [k - (k == 29)]) for k in range(30)]
    page = show(evaluate(preds + preds[:20], [target(BOX, [k % 30]) for k in range(50)]))
    assert page.locator("#confusion th", has_text="another of them").count() == 1
    assert page.is_visible("#pooled-classes")
    assert not show(evaluate(*scene(0))).is_visible("#pooled-classes")


def tab_through(page, most):
    """The id of what holds each stop, until the focus leaves the page."""
    stops = []
    while len(stops) <= most:
        page.keyboard.press("Tab")
        if not (stop := page.evaluate("document.activeElement.closest('[id]')?.id")):
            return stops
        stops.append(stop)
    pytest.fail(f"Tab does not come to an end: {stops}")


def test_tab_reaches_everything_in_few_stops(show, tmp_path):
    result = with_pictures(tmp_path, *scene(0, images=40, classes=60), list(range(40)))
    page = show(result, tmp_path, baseline=result, image_size=(220, 220))
    stops = tab_through(page, 25)
    controls = "contents", "class", "iou", "confidence-value", "confidence", "search", "least"
    assert {*controls, "ranked", "compared-classes", "goals", "worst", "suspects"} <= set(stops)
    assert stops.count("classes") == 2

    page.focus("#least")
    for key in ("Tab", "ArrowLeft", "Enter", "Tab", "End", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    names = page.locator("#classes td:first-child").all_text_contents()
    assert names == sorted(names, key=int) and page.inner_text("#class :checked") == names[-2]

    page.focus("#worst figure button")
    for key in ("ArrowRight", "Enter"):
        page.keyboard.press(key)
    second = page.locator("#worst figure").nth(1)
    assert page.inner_text("#viewed-file") == second.locator("b").inner_text()
    assert tab_through(page, 6)[-1] == "marks" and page.is_visible("#label")
    page.focus("#close")
    page.keyboard.press("Escape")
    assert second.locator("button:focus").count() == 1


@pytest.mark.parametrize("width", [390, 1024])
def test_nothing_is_cut_off(show, width):
    names = [f"traffic_sign_regulatory_maximum_speed_limit_{limit}" for limit in (30, 50)]
    names[1] = names[1].replace("_", "")
    result = evaluate(*keypoint_scene(0), iou_type="keypoints", class_names=names)
    page = show(result, baseline=result)
    page.set_viewport_size({"width": width, "height": 800})
    overflowing = "nodes => nodes.filter(n => n.scrollWidth > n.clientWidth).map(n => n.innerText)"
    assert page.eval_on_selector_all("html, section, #summary, #errors, td, th", overflowing) == []
    assert "IoU" not in page.inner_text("body")


def finding(found):
    """One target in each image, which the model finds or not."""
    preds = [pred(BOX if is_found else ELSEWHERE, [k % 7 / 7]) for k, is_found in enumerate(found)]
    return evaluate(preds, with_ids([target(BOX)] * len(found)))


def test_a_comparison_names_its_models_and_gives_its_verdict(show):
    images = np.arange(80)
    strong, weak, other = finding(images % 8), finding(images % 2), finding(images % 2 == 0)
    for result, baseline, verdict in [
        (strong, weak, "better"),
        (weak, strong, "worse"),
        (weak, other, "no clear difference"),
    ]:
        page = show(result, baseline=baseline, title="new", baseline_title="old")
        assert set(page.locator("#comparison .verdict").all_inner_texts()) == {verdict}
    models = " ".join(page.inner_text("#models").split())
    assert models == "This run new (80 detections) Baseline old (80 detections)"


def test_slices_give_their_verdicts(show):
    found = [k % 10 > 0 for k in range(100)] + [k % 10 == 0 for k in range(100)]
    groups = {"day": range(100), "night": range(100, 200), "both": range(50, 150)}
    verdicts = show(finding(found), slices=groups).locator("#slices .verdict").all_inner_texts()
    assert verdicts == ["better", "worse", "no clear difference"]


def scored(scores, are_right):
    preds = [pred(BOX if right else ELSEWHERE, [s]) for s, right in zip(scores, are_right)]
    return evaluate(preds, [target(BOX)] * len(preds))


def test_calibration_is_put_into_words(show):
    right = np.arange(200) % 2
    for scores, words in [
        ([0.8, 0.9] * 100, "The model is over-confident."),
        ([0.1, 0.2] * 100, "The model is under-confident."),
        ([0.51, 0.52] * 100, "not clearly over- or under-confident."),
        ([0.15] * 100 + [0.85] * 100, "0.2 it is under-confident. From 0.8 to 0.9 it is over-"),
    ]:
        assert words in show(scored(scores, right)).inner_text("#calibration")


@pytest.mark.parametrize("detections", [3, 60])
def test_a_calibrated_model_is_seldom_blamed(detections):
    rng, blamed = np.random.default_rng(0), 0
    for scores in rng.beta(0.5, 0.5, (60, detections)):
        result = scored(scores.tolist(), rng.random(detections) < scores)
        judged = judged_calibration(analysis.calibration(result))
        blamed += bool(judged["verdict"] or judged["exceptions"])
    assert blamed <= 3


@pytest.mark.parametrize("flags", ["", "--bootstrap 17 --seed 4"])
def test_the_page_and_the_command_show_the_same_numbers(visit, tmp_path, monkeypatch, flags):
    dataset, results = as_coco(*scene(0, images=30))
    for number, image in enumerate(dataset["images"]):
        image["weather"] = "rain" if number % 2 else "sun"
    for name, content in {"gt": dataset, "old/val/dt": results[::2], "new/val/dt": results}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    monkeypatch.chdir(tmp_path)
    outputs = "--slices weather --json out.json --report out.html"
    assert main(f"-g gt.json -d old/val/dt.json -d new/val/dt.json {outputs} {flags}".split()) == 0
    printed, page = json.loads((tmp_path / "out.json").read_text()), visit(tmp_path / "out.html")
    for part, rows, low, high in [
        ("#compared", printed["comparison"][:3], "low", "high"),
        ("#compared-classes", printed["comparison_by_class"], "low", "high"),
        ("#slices", printed["slices"], "gap_low", "gap_high"),
    ]:
        intervals = page.locator(f"{part} td:nth-child(3) small").all_inner_texts()
        ends = sorted(tuple(map(float, text.split(" to "))) for text in intervals)
        assert ends == sorted((round(row[low], 4), round(row[high], 4)) for row in rows)
    this_run, baseline = page.locator("#models dd").all_inner_texts()
    assert this_run.startswith("new/val/dt.json") and baseline.startswith("old/val/dt.json")
