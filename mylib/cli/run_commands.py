"""The commands for finished runs: report, evaluate, watch and export."""

import argparse
from pathlib import Path
from typing import Any

from mylib.core.errors import UsageError, did_you_mean


def add_to(commands: Any) -> None:
    report = commands.add_parser("report", help="compare runs across seeds, at equal steps")
    report.set_defaults(command=_report)
    report.add_argument("folders", metavar="LOGDIR", nargs="+", help="a run, or a folder of runs")
    report.add_argument("--out", metavar="FOLDER", default="report", help="where to write")
    report.add_argument(
        "--at-step", type=int, help="compare at this step, and leave out shorter runs"
    )
    report.add_argument(
        "--baseline", help="the group to compare with: a tag, an algorithm, or as lr=3e-4,gamma=0.9"
    )
    report.add_argument(
        "--metric",
        default="return",
        help="return, length or a name from --log-info; NAME:min or NAME:max says which is better",
    )
    report.add_argument(
        "--figure", metavar="FILE", help="also draw the curves to a .pdf, .svg or .png"
    )
    report.add_argument(
        "--figure-size", metavar="WxH", help="the figure's size in inches, as 5.5x3"
    )

    evaluate = commands.add_parser("evaluate", help="judge from a log whether runs would beat it")
    evaluate.set_defaults(command=_evaluate)
    evaluate.add_argument("runs", metavar="RUN", nargs="+", help="a run, or a folder of runs")
    evaluate.add_argument(
        "--data", metavar="FILE", help="the log; by default, the file that the run learned from"
    )
    evaluate.add_argument("--gamma", type=float, help="the discount; by default, the run's")
    evaluate.add_argument(
        "--confidence",
        type=float,
        default=0.9,
        help="the intervals' confidence level (default: 0.9)",
    )
    evaluate.add_argument("--json", metavar="FILE", help="also write every figure to this file")
    evaluate.add_argument(
        "--plot", metavar="FILE.png", help="draw the values beside the log's returns"
    )

    watch = commands.add_parser(
        "watch",
        help="play a run's best policy, or record a video of it",
        usage="%(prog)s RUN [--record FILE.gif] [--render SECONDS] [--test-num N] [...]",
        epilog="Other flags go to the run's script, as --env-kwargs does to change the env.",
    )
    watch.set_defaults(command=_watch, passes_flags=True)
    watch.add_argument("--script", metavar="FILE.py", help="the script of your own that trained it")

    export = commands.add_parser("export", help="write a run's agent as a file that needs no mylib")
    export.set_defaults(command=_export)
    export.add_argument("run", metavar="RUN", help="a run's directory, or one from save_agent")
    export.add_argument("file", metavar="FILE", help="a .onnx file or, for torch.export, a .pt2")


def _report(args: argparse.Namespace) -> None:
    from mylib.cli.report.output import Request, write_report

    asked = Request(args.at_step, args.baseline, args.metric, args.figure, args.figure_size)
    print(*write_report(args.folders, Path(args.out), asked), sep="\n")


def _evaluate(args: argparse.Namespace) -> None:
    from mylib.cli.evaluation import judging, showing
    from mylib.core.files import require_writable
    from mylib.run import check_picture_path
    from mylib.run.settings.config_file import write_json

    if args.plot:
        check_picture_path(args.plot, "--plot")
    if args.json:
        if Path(args.json).suffix.lower() != ".json" and Path(args.json).exists():
            raise UsageError(f"--json would replace {args.json}. Give a name that ends in .json.")
        require_writable(args.json)
    runs = list(dict.fromkeys(run for path in args.runs for run in _runs_in(path)))
    ranking = judging.rank(runs, args.data, args.gamma, args.confidence)
    print(*showing.lines(ranking), sep="\n")
    if args.json:
        write_json(Path(args.json), ranking.as_json())
    if args.plot:
        showing.draw(ranking, args.plot)


def _watch(args: argparse.Namespace) -> None:
    from mylib.experiments.watching import watch

    if args.subject is None:
        raise UsageError("Name the run first, as in: mylib watch RUN --record episode.gif")
    watch(_one_run(args.subject), args.script, args.flags)


def _export(args: argparse.Namespace) -> None:
    from mylib.run.shipping.export_file import export_file

    print(*export_file(_one_run(args.run), args.file), sep="\n")


def _one_run(path: str) -> Path:
    if len(found := _runs_in(path)) > 1:
        raise UsageError(f"There are {len(found)} runs in {path}. Name one, such as {found[-1]}")
    return found[0]


def _runs_in(path: str) -> list[Path]:
    """The run at `path`, or those under it."""
    from mylib.run.weights import WEIGHTS_NAME

    if (folder := Path(path)).is_file() and folder.name == WEIGHTS_NAME:
        return [folder.parent]
    if (folder / WEIGHTS_NAME).is_file():
        return [folder]
    if not (found := sorted(file.parent for file in folder.glob(f"**/{WEIGHTS_NAME}"))):
        near = did_you_mean(path, [str(one) for one in folder.parent.glob("*/") if one != folder])
        raise UsageError(f"There is no run with a {WEIGHTS_NAME} in {path}. {near}".strip())
    return found
