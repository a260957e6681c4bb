"""Matplotlib figures of an `Evaluation`. Each draws on `ax`, or on a new one, and returns it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from torchmap import analysis
from torchmap.analysis.positives import chosen_iou, class_index, having, require_evaluation
from torchmap.analysis.sensitivity import LUNA_RATES
from torchmap.arrays.backend import to_numpy
from torchmap.engine.accumulate import accumulate
from torchmap.protocols import grid
from torchmap.results.evaluation import Evaluation
from torchmap.results.summary import describe_ious
from torchmap.results.tables import printable

try:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError(
        "torchmap.plots needs Matplotlib, which the `plot` extra installs."
    ) from error

_SIZE = (7, 5.5)
_LONGEST_NAME = 24


def pr_curves(
    result: Evaluation,
    labels: Sequence[int | str] | int | None = None,
    iou: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The interpolated curves of some classes, by default the six largest, and the mean of all."""
    require_evaluation(result)
    result = result if labels is None else result.by_class
    iou, recalls = chosen_iou(result, iou), grid(0, 1, 101)
    at_iou = having(result, [iou])
    words = accumulate(at_iou.ranking, at_iou.rules, slice(0, 1))
    curves = np.concatenate([to_numpy(*c.at_recalls([c.envelope], recalls)) for c in words])
    curves = curves[at_iou.rules.threshold_index(iou), 0]
    present = np.flatnonzero(result.target_counts)
    labels = [labels] if isinstance(labels, int | str) else labels
    shown = _largest(result, 6) if labels is None else [class_index(result, k) for k in labels]
    ax = _axes(ax, f"Precision and recall at IoU {describe_ious([iou])}", "recall", "precision")
    lines = [ax.plot(recalls, curves[index], linewidth=1.2)[0] for index in shown]
    names = [_text(result.class_names[index]) for index in shown]
    if len(present) > 1:
        lines += ax.plot(recalls, curves[present].mean(0), color="black", linewidth=2.5)
        names.append(f"mean of {len(present):,} classes")
    ax.legend(lines, names, loc="lower left")
    ax.set(xlim=(0, 1), ylim=(0, 1.02))
    return ax


def ap_by_class(result: Evaluation, most: int = 30, ax: Axes | None = None) -> Axes:
    """Each class's AP. Beyond `most` classes, the best and the worst."""
    require_evaluation(result)
    table = result.per_class()
    order = np.argsort(-table["ap"], kind="stable")[: (table["targets"] > 0).sum()]
    title = f"AP at IoU {describe_ious(result.rules.iou_thresholds)}"
    colours = ["C0"] * min(len(order), most)
    if len(order) > most:
        title += f": best and worst of {len(order):,} classes"
        order, colours[most // 2 :] = (
            np.delete(order, np.s_[most // 2 : most // 2 - most]),
            ["C3"] * (most - most // 2),
        )
    ax = _axes(ax, title, "AP", "")
    _bars(ax, [table["name"][index] for index in order], table["ap"][order], colours)
    ax.set_xlim(0, 1.1)
    return ax


def ap_by_iou(result: Evaluation, ax: Axes | None = None) -> Axes:
    """The mean AP at each IoU threshold, for each size range."""
    require_evaluation(result)
    thresholds = np.array(result.rules.iou_thresholds)
    order = thresholds.argsort()
    ax = _axes(ax, "Mean AP by IoU threshold", "IoU", "AP")
    for name, ap in zip(result.rules.range_names, result.averages.precision.swapaxes(0, 1)):
        if (defined := ~np.isnan(ap[0])).any():
            mean = ap[order][:, defined].mean(1)
            colour, width = ("black", 2.5) if name == "all" else (None, 1.2)
            ax.plot(thresholds[order], mean, "o-", label=_text(name), color=colour, linewidth=width)
    if ax.lines:
        ax.legend()
    ax.set_ylim(0, 1.02)
    return ax


def f1_curve(
    result: Evaluation,
    label: int | str | None = None,
    iou: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """F1, precision and recall against the confidence, of one class or of all together."""
    curve = analysis.pr_curve(result, label, iou)
    shown = curve.where(
        np.unique(np.linspace(0, len(curve["f1"]) - 1, min(len(curve["f1"]), 2000)).astype(int))
    )
    ax = _axes(ax, f"F1 at IoU {describe_ious([chosen_iou(result, iou)])}", "confidence", "")
    for key, width in (("f1", 2.5), ("precision", 1.2), ("recall", 1.2)):
        ax.plot(
            shown["confidence"], shown[key], linewidth=width, label="F1" if key == "f1" else key
        )
    if len(curve["f1"]):
        best = curve["f1"].argmax()
        confidence, f1 = curve["confidence"][best], curve["f1"][best]
        ax.plot(confidence, f1, "ko", label=f"best: {f1:.3f} at {confidence:.3g}")
    ax.legend()
    ax.set_ylim(0, 1.02)
    return ax


def froc(
    result: Evaluation,
    label: int | str | None = None,
    iou: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Sensitivity against false positives for each image, of one class or of all together."""
    found = analysis.froc(result, label, iou)
    curve = found.table["fp_per_image"], found.table["sensitivity"]
    name = "all classes" if label is None else _text(str(label))
    ax = _axes(ax, f"FROC at IoU {describe_ious([found.iou])}", "false positives per image", "")
    rates = np.geomspace(0.01, LUNA_RATES[-1], 500)  # the range of both summaries
    (line,) = ax.plot(rates, np.interp(rates, *curve), linewidth=2.5)
    line.set_label(
        f"mean {found.mean_sensitivity:.3f}, log-average miss rate "
        f"{found.log_average_miss_rate:.3f} ({name})"
    )
    ax.plot(LUNA_RATES, np.interp(LUNA_RATES, *curve), "o", color=line.get_color(), clip_on=False)
    ax.set(xscale="log", xlim=rates[[0, -1]], ylim=(0, 1.02), ylabel="sensitivity")
    ticks = (0.01, *LUNA_RATES)
    ax.set_xticks(ticks, [f"{rate:g}" for rate in ticks])
    ax.minorticks_off()
    ax.legend(loc="best")
    return ax


def confusion_matrix(
    result: Evaluation,
    confidence: float | None = None,
    iou: float | None = None,
    most: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """The `most` busiest classes, then the rest; by default at the confidence of the best F1."""
    if confidence is None:
        confidence = analysis.best_f1(result, iou=iou).confidence
    confusion = analysis.confusion_matrix(result, confidence, iou)
    names, counts = confusion.condensed(most)
    names = list(map(_text, names))
    title = f"Confusion at IoU {describe_ious([confusion.iou])}, confidence {confidence or 0:.3g}"
    ax = _axes(ax, title, "predicted", "target")
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*counts.nonzero()):
        colour = "white" if shares[row, column] > 0.6 else "black"
        ax.text(
            column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=7
        )
    ax.set_xticks(range(len(names)), names, rotation=60, ha="right", rotation_mode="anchor", size=8)
    ax.set_yticks(range(len(names)), names, size=8)
    ax.grid(False)
    return ax


def error_breakdown(result: Evaluation, iou: float | None = None, ax: Axes | None = None) -> Axes:
    """The AP that fixing each kind of error would gain."""
    table = analysis.error_breakdown(result, iou)
    title = f"AP lost to each error at IoU {describe_ious([chosen_iou(result, iou)])}"
    ax = _axes(ax, title, "AP gained by fixing it", "")
    names = [f"{error} ({count:,})" for error, count, _ in table.rows(6)]  # the rest are totals
    _bars(ax, names, np.nan_to_num(table["ap_gain"][:6]), ["C0"] * 6)
    ax.margins(x=0.12)
    return ax


def calibration(
    result: Evaluation, bins: int = 10, iou: float | None = None, ax: Axes | None = None
) -> Axes:
    """Precision against confidence. A calibrated model follows the diagonal."""
    found = analysis.calibration(result, bins, iou)
    title = (
        f"Calibration: expected error {found.expected_error:.3f}, largest {found.largest_error:.3f}"
    )
    ax, filled = (
        _axes(ax, title, "confidence", "precision"),
        found.table.where(found.table["detections"] > 0),
    )
    ax.plot([0, 1], [0, 1], color="grey", linestyle="--")
    ax.plot(filled["confidence"], filled["precision"], "o-")
    ax.set(xlim=(0, 1), ylim=(0, 1.02))
    return ax


def all_figures(result: Evaluation) -> dict[str, Figure]:
    """Every plot but `calibration` and `froc`, each on a figure of its own."""
    plots: list[Callable[..., Axes]] = [
        pr_curves,
        ap_by_class,
        ap_by_iou,
        f1_curve,
        confusion_matrix,
        error_breakdown,
    ]
    figures = {plot.__name__: Figure(_SIZE, layout="constrained") for plot in plots}
    for plot, figure in zip(plots, figures.values()):
        plot(result, ax=figure.subplots())
    return figures


def _axes(ax: Axes | None, title: str, x: str, y: str) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=_SIZE, layout="constrained").subplots()
    ax.set(title=title, xlabel=x, ylabel=y, axisbelow=True)
    ax.grid(alpha=0.3)
    return ax


def _bars(ax: Axes, names: Sequence[str], values: np.ndarray, colours: Sequence[str]) -> None:
    places = range(len(names))
    ax.bar_label(ax.barh(places, values, color=colours or None), fmt="%.3f", padding=2, size=8)
    ax.set_yticks(places, list(map(_text, names)), size=8)
    ax.set_ylim(max(len(names), 4) - 0.4, -0.6)
    ax.grid(False, axis="y")


def _largest(result: Evaluation, count: int) -> list[int]:
    order = np.argsort(-result.target_counts, kind="stable")[:count]
    return [index for index in order.tolist() if result.target_counts[index]]


def _text(name: str) -> str:
    """A name that Matplotlib will not read as mathematics."""
    short = name if len(name) <= _LONGEST_NAME + 6 else name[:_LONGEST_NAME] + "..."
    return printable(short).replace("$", r"\$")
