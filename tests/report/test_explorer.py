"""The sliders in a real browser, against the library's values."""

import shutil
import socket
import tracemalloc
from dataclasses import replace

import pytest
import torch
from marionette_driver.marionette import Marionette
from support.scenes import mask_scene, pred, scene, target

from torchmap import analysis, evaluate
from torchmap.protocols import COCO

COUNTS = "tp", "fp", "fn"


def reading(page, key):
    return float(page.inner_text(f'#readings [data-key="{key}"]').replace(",", ""))


def shown(value):
    return pytest.approx(value, abs=5.1e-5)


@pytest.mark.parametrize("protocol", ["coco", "voc"])
def test_sliders_show_the_library_values(show, protocol):
    preds, targets = scene(0, images=30)
    page, curves = show(evaluate(preds, targets, protocol=protocol)), set()
    for place, iou, confidence, label in [
        (0, 0.5, 0, None),
        (5, 0.75, 0.3, None),
        (5, 0.75, 0.7, 1),
        (8, 0.9, 0.45, 2),
    ]:
        page.select_option("#class", index=0 if label is None else label + 1)
        page.fill("#iou", str(place))
        page.fill("#confidence-value", str(confidence))
        options = {"protocol": protocol, "iou_thresholds": [iou]}
        for kind in ("continuous", "11-point", "101-point"):
            cut = evaluate(
                preds, targets, interpolation=kind, score_threshold=confidence, **options
            )
            expected = cut.scalars()["map"] if label is None else cut.per_class()["ap"][label]
            assert reading(page, f"{kind} AP") == shown(expected)
        result = evaluate(preds, targets, **options)
        point = analysis.operating_point(result, confidence)
        counts = vars(point) if label is None else point.per_class.records()[label]
        for key in (*COUNTS, "precision", "recall", "f1"):
            assert reading(page, key) == shown(counts[key])
        if label is not None:
            ranked = analysis.ranked_detections(result, label)
            ranked = ranked.where(ranked["score"] >= confidence)
            kept = page.locator("#ranked tbody tr:not(.dropped)").all_inner_texts()
            _, _, outcomes, _, recalls, images = zip(*map(str.split, kept))
            assert list(outcomes) == ranked["outcome"].tolist()
            assert list(map(int, images)) == ranked["image_id"].tolist()
            assert list(map(float, recalls)) == shown(ranked["recall"].tolist())
        curves.add(page.locator("#pr polyline").last.get_attribute("points"))
    assert len(curves) == 4


@pytest.mark.parametrize(
    "rules",
    [
        {"protocol": "ultralytics"},
        {"protocol": "voc07"},
        {"interpolation": "uninterpolated"},
        {"protocol": replace(COCO, recall_thresholds=(0.1, 0.2, 0.25))},
        {"protocol": replace(COCO, recall_thresholds=(0.1, 0.2, 0.7), interpolation="trapezoid")},
    ],
)
def test_the_first_tile_is_the_ap_of_the_rules(show, rules):
    inputs = scene(3, images=30, ties=False)
    page = show(evaluate(*inputs, **rules))
    tile = page.locator("#readings b").first
    assert tile.inner_text() == page.inner_text('#headline [data-key="map_50"]')
    for confidence in (0.123, 0.5, 0.97):
        page.fill("#confidence-value", str(confidence))
        cut = evaluate(*inputs, score_threshold=confidence, **rules)
        assert float(tile.inner_text()) == shown(cut.scalars()["map_50"])


def test_logits_masks_and_empty_sides(show):
    preds, targets = scene(1)
    box = [[0, 0, 9, 9]]
    for result in [
        evaluate([p | {"scores": p["scores"].logit()} for p in preds], targets),
        evaluate([p | {"scores": (100 * p["scores"]).long()} for p in preds], targets),
        evaluate([pred(box * 2, [torch.inf, 3])], [target(box)]),
        evaluate([pred(box, [-torch.inf])], [target(box)]),
        evaluate(preds, targets, average="micro"),
        evaluate(*mask_scene(0), iou_type="segm"),
        evaluate([pred([], [])], [target(box)]),
        evaluate([pred(box, [1])], [target([])]),
    ]:
        point, page = analysis.operating_point(result), show(result)
        assert [reading(page, key) for key in COUNTS] == [point.tp, point.fp, point.fn]


def crowded(**options):
    preds, targets = scene(2, images=30, ties=False)
    preds = [p | {"scores": 1 - (1 - p["scores"]) / 1000} for p in preds]
    return evaluate(preds, targets, **options)


def test_near_1_the_counts_and_the_ap_belong_to_the_typed_confidence(show):
    page = show(result := crowded())
    printed = page.inner_text("#headline .tile:last-child").split()[-1]
    assert analysis.operating_point(result, float(printed)).f1 == analysis.best_f1(result).f1
    for typed in (printed, "0.99937", "0.99991"):
        page.fill("#confidence-value", typed)
        point = analysis.operating_point(result, float(typed))
        assert [reading(page, key) for key in COUNTS] == [point.tp, point.fp, point.fn]
        cut = crowded(score_threshold=float(typed))
        assert reading(page, "101-point AP") == shown(cut.scalars()["map_50"])


def test_arrow_keys_move_a_typed_confidence_by_one_step(show):
    field = show(evaluate(*scene(0))).locator("#confidence-value")
    for typed, key, expected in [
        ("0.25", "ArrowUp", "0.26"),
        ("0.253", "ArrowUp", "0.26"),
        ("0.253", "ArrowDown", "0.25"),
        ("0", "ArrowDown", "0"),
        ("1", "ArrowUp", "1"),
    ]:
        field.fill(typed)
        field.press(key)
        assert field.input_value() == expected


def test_memory_follows_the_data_and_not_the_classes(tmp_path):
    result = evaluate(*scene(0, images=300, classes=3000))
    tracemalloc.start()
    result.report(tmp_path / "report.html", samples=2)  # more fill a block of fixed size
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(result.labels) > 1000 and peak < 15_000 * len(result.labels)


def test_in_firefox(tmp_path):
    if not (program := shutil.which("firefox-esr")):
        pytest.skip("needs Firefox")
    (result := crowded()).report(tmp_path / "report.html", baseline=result)
    offline = {"network.proxy.type": 1, "network.dns.disabled": True}
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    firefox = Marionette(
        bin=program, port=port, headless=True, prefs=offline, gecko_log=str(tmp_path)
    )
    try:
        firefox.start_session()
        firefox.timeout.implicit = 20
        firefox.navigate((tmp_path / "report.html").as_uri())
        firefox.find_element("css selector", "#readings b")
        (field := firefox.find_element("id", "confidence-value")).clear()
        field.send_keys("0.99937")
        shown = [
            firefox.find_element("css selector", f'[data-key="{k}"]').text for k in ("tp", "fp")
        ]
    finally:
        firefox.quit(in_app=False)
        firefox.cleanup()
    point = analysis.operating_point(result, 0.99937)
    assert shown == [str(point.tp), str(point.fp)]
