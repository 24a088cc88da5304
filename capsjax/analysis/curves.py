"""The plots of the evidence: ROC and precision-recall curves, and a study's runs side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from capsjax.analysis.plots import panels, plain
from capsjax.tables import titled
from capsjax.tasks.class_figures import average_precision, of_mixed_classes, ranked_counts

_MOST_NAMED = 10


def of_each_class(
    present: np.ndarray, scores: np.ndarray, names: Sequence[str], known: np.ndarray | None = None
) -> Figure | None:
    """Both curves, from `[N, J]`. Of many classes, only those with the lowest areas are named."""
    mixed = of_mixed_classes(present, scores, known)
    if not mixed or not np.isfinite(scores).all():
        return None
    counts = {k: ranked_counts(*mixed[k]) for k in mixed}
    rates = {k: [np.append(0, x / x[-1]) for x in both] for k, both in counts.items()}
    areas = {k: np.trapezoid(y, x) for k, (y, x) in rates.items()}
    named = sorted(sorted(areas, key=areas.__getitem__)[:_MOST_NAMED])
    figure, (roc, precise) = panels(2, height=3.8)
    for k in mixed:
        (hits, misses), (recall, false_rate) = counts[k], rates[k]
        precision = np.append(1, hits / (hits + misses))
        average = average_precision(*mixed[k])
        for axes, x, y, area, steps in [
            (roc, false_rate, recall, areas[k], "default"),
            (precise, recall, precision, average, "steps-pre"),
        ]:
            style: dict[str, Any] = {"color": "0.85", "zorder": 1}
            if k in named:
                label = f"{area:.3f} {plain(names[k], 16)}"
                style = {"color": f"C{named.index(k)}", "label": label}
            axes.plot(x, y, drawstyle=steps, linewidth=1.2, **style)
    roc.axline((0, 0), slope=1, color="grey", linestyle=":", linewidth=1)
    roc.set(xlabel="false positive rate", ylabel="true positive rate")
    precise.set(xlabel="recall", ylabel="precision", ylim=(0, 1.03))
    roc.legend(fontsize=7, loc="lower right")
    precise.legend(fontsize=7, loc="lower left")
    return figure


def of_each_run(figures: Mapping[str, Mapping[str, Sequence[float]]]) -> Figure:
    """A panel for each `{figure: {model: a value for each run}}`. Lines join runs of one split."""
    figure, all_axes = panels(len(figures), 2, height=2.8)
    for axes, (name, models) in zip(all_axes, figures.items(), strict=True):
        values, places = np.array(list(models.values())), np.arange(len(models))
        axes.plot(places, values, "o-", color="C0", alpha=0.5, markersize=5, linewidth=1)
        axes.plot(places, np.nanmean(values, 1), "_", color="black", markersize=36)
        axes.set_xticks(places, list(models))
        axes.set(ylabel=titled(name), xlim=(-0.5, len(models) - 0.5))
    return figure
