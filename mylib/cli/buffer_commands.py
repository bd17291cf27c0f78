"""The commands for buffer files: inspect and convert."""

import argparse
from contextlib import closing
from pathlib import Path
from typing import Any

from mylib.core.errors import UsageError

_SOURCES = "an HDF5 file of mylib, Tianshou or D4RL, a Minari dataset, or a .pkl of your own"
_TABLE_FLAGS = {
    "obs": ("COLUMNS", "what was known when deciding; text is read as categories"),
    "act": ("COLUMNS", "the decision"),
    "reward": ("COLUMN", "what it earned"),
    "episode": ("COLUMN", "names each row's episode; by default, each row is one"),
    "time": ("COLUMN", "numbers or dates that order the rows, if they are in no order"),
    "terminated": ("COLUMN", "true where an episode truly ends, and was not just cut off"),
    "propensity": ("COLUMN", "the probability, or density, with which the action was taken"),
    "discrete": ("COLUMNS", "those whose numbers stand for categories; by default, the action's"),
    "decimal_mark": ("MARK", "a point or a comma, if the numbers leave that open"),
    "encoding": ("NAME", "of a CSV file that is not UTF-8, such as cp1252 or utf-16"),
}


def add_to(commands: Any) -> None:
    inspect = commands.add_parser("inspect", help="describe a buffer, plot it or make a video")
    inspect.set_defaults(command=_inspect)
    inspect.add_argument("file", metavar="FILE", help=_SOURCES)
    inspect.add_argument("--plot", metavar="FILE.png", help="draw returns, actions and sizes")
    inspect.add_argument("--film", metavar="FILE.gif", help="save a video of one episode")
    inspect.add_argument("--episode", type=int, help="the episode in the video (default: 0)")
    inspect.add_argument(
        "--film-steps", type=int, help="the most steps in the video (default: 5000)"
    )

    convert = commands.add_parser("convert", help="turn tables or buffers into one HDF5 file")
    convert.set_defaults(command=_convert)
    convert.add_argument(
        "sources", metavar="SOURCE", nargs="+", help=f"a CSV or Parquet table, {_SOURCES}"
    )
    convert.add_argument("destination", metavar="DEST", help="the file to write")
    convert.add_argument("--task", help="the env that the rows came from, to check and record")
    convert.add_argument(
        "--action-units",
        choices=("env", "scaled"),
        help="the units of a file's actions, if it does not say: the env's own, or from -1 to 1",
    )
    convert.add_argument(
        "--action-bounds",
        type=float,
        nargs="+",
        default=(),
        metavar="X",
        help="without --task, the env's bounds: LOW HIGH, or every low and then every high",
    )
    convert.add_argument("--force", action="store_true", help="replace DEST if it exists")
    table = convert.add_argument_group("tables", "Put commas between names. A * matches any text.")
    for name, (metavar, text) in _TABLE_FLAGS.items():
        optional: dict[str, Any] = {"nargs": "?", "const": True} if name == "discrete" else {}
        table.add_argument(f"--{name.replace('_', '-')}", metavar=metavar, help=text, **optional)


def _inspect(args: argparse.Namespace) -> None:
    from mylib.cli import chart, video
    from mylib.cli.summary import Summary
    from mylib.data.files.loading import open_buffer
    from mylib.run.outputs.video import check_film_path

    if args.plot:
        chart.check_plot_path(args.plot)
    if args.film:
        check_film_path(args.film)
    elif args.episode is not None or args.film_steps is not None:
        raise UsageError("--episode and --film-steps describe a video. Add --film FILE.gif.")
    buffer = open_buffer(args.file)
    summary = Summary(buffer, args.file)
    print(summary, flush=True)
    if args.plot:
        chart.plot(summary, args.plot)
        print(f"\nDrew {args.plot}")
    if args.film:
        episode, steps = args.episode or 0, 5000 if args.film_steps is None else args.film_steps
        count = video.write_video(buffer, summary.episodes, episode, steps, args.film)
        print(f"\nSaved a video of {count:,} steps of episode {episode} to {args.film}")


def _convert(args: argparse.Namespace) -> None:
    from mylib.data.tables.roles import is_table

    # Someone who leaves out DEST would otherwise lose their last source.
    if Path(args.destination).is_file() and not args.force:
        raise UsageError(f"{args.destination} exists. Name a new file last, or add --force.")
    given = {name: vars(args)[name] for name in _TABLE_FLAGS if vars(args)[name] is not None}
    tables = list(map(is_table, args.sources))
    if any(tables) and not all(tables):
        raise UsageError("Tables cannot be joined to buffers. Convert the tables by themselves.")
    if given and not any(tables):
        raise UsageError(f"--{min(given).replace('_', '-')} is for a .csv, .tsv or .parquet table.")
    count = _convert_tables(args, given) if any(tables) else _convert_buffers(args)
    print(f"Wrote {count:,} rows to {args.destination}")


def _convert_tables(args: argparse.Namespace, given: dict[str, Any]) -> int:
    from mylib.cli.summary import printable
    from mylib.data.files.joining import convert_tables
    from mylib.data.tables.roles import Roles

    if args.task or args.action_units:
        raise UsageError("--task and --action-units are not for tables, whose units are their own.")
    options = {name: given.pop(name, None) for name in ("decimal_mark", "encoding")}
    roles = Roles.of(**{"obs": (), "act": (), "reward": ""} | given)
    options["action_bounds"] = args.action_bounds
    log = convert_tables(args.sources, args.destination, roles, **options)
    print(*map(printable, log.describe()), sep="\n")
    return log.steps


def _convert_buffers(args: argparse.Namespace) -> int:
    from mylib.data import Origin
    from mylib.data.files import convert, load_buffer
    from mylib.env import make_env

    origin = None
    if args.task:
        with closing(make_env(args.task)) as env:
            origin = Origin(args.task, env.observation_space, env.action_space)
    convert(
        args.sources,
        args.destination,
        origin,
        action_units=args.action_units,
        action_bounds=args.action_bounds,
    )
    return len(load_buffer(args.destination, lazy=True))
