"""The tables and the chart of the speed benchmarks."""

from pathlib import Path

from limit import Limit
from matplotlib.figure import Figure
from race import Standing, best_peer

Results = dict[str, list[Standing]]  # by the job's title
Shares = list[tuple[str, Standing, Limit]]  # a job's title, mylib's standing in it, and its limit


def table(results: Results) -> str:
    lines = [
        "| Job | Contender | Threads | Median | Range | × best peer | Peak MB |",
        "|---|---|---|---|---|---|---|",
    ]
    for title, standings in results.items():
        peer = best_peer(standings)
        for row, one in enumerate(standings):
            cells = [
                "" if row else title,
                one.name,
                str(one.threads),
                _figure(one.median),
                f"{_figure(min(one.rates))}–{_figure(max(one.rates))}",
                f"{one.median / peer.median:.2f}" if peer else "",
                f"{one.peak_mb:,.0f}",
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def share_table(shares: Shares) -> str:
    lines = [
        "| Job | Contender | MFLOP a step | GFLOP/s | Env's µs a step | Limit | Share of it |",
        "|---|---|---|---|---|---|---|",
    ]
    for title, standing, limit in shares:
        cells = [
            title,
            standing.name,
            f"{limit.flop / 1e6:.3g}",
            _figure(limit.flop_per_second / 1e9),
            _figure(limit.env_seconds * 1e6),
            _figure(limit.rate),
            f"{standing.median / limit.rate:.0%}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def draw(results: Results, path: Path) -> None:
    heights = [len(standings) + 1 for standings in results.values()]
    figure = Figure(figsize=(7.5, 0.27 * sum(heights) + 0.3 * len(heights)), layout="constrained")
    panels = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, standings) in zip(panels, results.items()):
        below = [one.median - min(one.rates) for one in standings]
        above = [max(one.rates) - one.median for one in standings]
        axes.barh(
            [one.name for one in standings],
            [one.median for one in standings],
            xerr=[below, above],
            color=["darkgrey" if one.contender.peer else "tab:blue" for one in standings],
        )
        axes.set_title(title, loc="left", fontsize="medium", fontweight="bold")
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def _figure(rate: float) -> str:
    return f"{rate:,.{1 if rate < 100 else 0}f}"
