"""The benchmark's pictures, which are written to ``build/``."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

# Samples, seconds and error, for each run of a sampler.
Curve = list[tuple[int, float, float]]


def speed(ratios: Mapping[str, Sequence[float]], interfaces: Sequence[str]) -> None:
    """Plot the fastest peer's time over ours, for each network through each interface."""
    plot = _figure()
    panel, columns = plot.subplots(), zip(*ratios.values(), strict=True)
    for interface, column, marker in zip(interfaces, columns, "os^v", strict=True):
        panel.semilogy(list(ratios), column, marker, label=interface)
    panel.axhspan(0, 1, color="0.9", label="a peer is faster", zorder=0)
    panel.set(ylabel="times as fast as the fastest peer")
    panel.yaxis.set_major_formatter("{x:g}")
    panel.tick_params("x", labelrotation=45)
    panel.grid(alpha=0.3)
    _save(plot, panel, "speed.png")


def error_against_time(curves: Mapping[str, Mapping[str, Curve]], ours: Collection[str]) -> None:
    """Plot a panel for each network, with a curve for each method and peer."""
    plot = _figure()
    panels = plot.subplots(1, len(curves), sharex=True, sharey=True, squeeze=False)[0]
    for panel, (name, own) in zip(panels, curves.items(), strict=True):
        for who, curve in own.items():
            _, seconds, errors = zip(*curve, strict=True)
            label, style = (f"bnjax {who}", "o-") if who in ours else (who, "s--")
            panel.loglog(seconds, errors, style, label=label, markersize=4)
        panel.set(title=name, xlabel="seconds")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("root mean square error")
    _save(plot, panels[0], "error-against-time.png")


def _figure() -> Any:
    from matplotlib.figure import Figure

    return Figure(figsize=(11, 4), layout="constrained")


def _save(plot: Any, panel: Any, name: str) -> None:
    plot.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    (path := Path("build", name)).parent.mkdir(exist_ok=True)
    plot.savefig(path, dpi=100)
    print(f"\nThe plot is in {path}.")
