"""The commands that train: train, new, sweep and tune."""

import argparse
import sys
from pathlib import Path
from typing import Any

_USAGE = "%(prog)s [ALGO | SCRIPT.py] --task TASK [the options below] [the script's flags]"
_SCRIPT_FLAGS = "`mylib train ALGO --help` lists the script's flags, and --list the algorithms."


def add_to(commands: Any) -> None:
    train = _with_script(commands, "train", "train an algorithm on a task", _train)
    train.add_argument("--list", action="store_true", help="show the algorithms and their scripts")

    new = commands.add_parser("new", help="copy an algorithm's script, to edit it")
    new.set_defaults(command=_new)
    new.add_argument("algorithm", metavar="ALGO", help="a name from `mylib train --list`")
    new.add_argument(
        "file", metavar="FILE.py", nargs="?", help="the file to write (default: train_ALGO.py)"
    )
    new.add_argument("--task", help="the task that the script is for")

    sweep = _with_script(commands, "sweep", "train with several seeds and settings", _sweep)
    sweep.add_argument(
        "--seeds", nargs="+", default=["0-4"], help="the seeds, as 0-4 or 0,3 (default: 0-4)"
    )
    _add_list(sweep, "--grid", "values to try in every combination, as lr=3e-4,1e-3")
    _add_places(sweep, "log")

    tune = _with_script(commands, "tune", "search for good settings", _tune)
    tune.add_argument("--trials", type=int, default=30, help="settings to try (default: 30)")
    _add_list(tune, "--search", "add or replace a range: lr=log:1e-4:1e-2, tau=0:1 or n_step=1,5")
    tune.add_argument(
        "--finalists", type=int, default=3, help="the best trials to rerun (default: 3)"
    )
    tune.add_argument(
        "--final-seeds", type=int, default=3, help="seeds for each finalist (default: 3)"
    )
    _add_places(tune, "search")


def _with_script(commands: Any, name: str, purpose: str, command: Any) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name,
        help=purpose,
        description=f"{purpose.capitalize()}.",
        usage=_USAGE,
        epilog=_SCRIPT_FLAGS,
    )
    parser.set_defaults(command=command, passes_flags=True)
    parser.add_argument(
        "--no-check", dest="check", action="store_false", help="do not look for mistakes in the env"
    )
    return parser


def _add_list(parser: argparse.ArgumentParser, flag: str, text: str) -> None:
    parser.add_argument(
        flag, nargs="+", action="extend", default=[], metavar="NAME=VALUES", help=text
    )


def _add_places(parser: argparse.ArgumentParser, logdir: str) -> None:
    parser.add_argument(
        "--logdir", type=Path, default=logdir, help=f"the folder for the runs (default: {logdir})"
    )
    parser.add_argument("--jobs", type=int, help="runs at once (default: as the cores allow)")
    parser.add_argument("--ray-address", metavar="HOST:PORT", help="run on this Ray cluster")


def _train(args: argparse.Namespace) -> None:
    from mylib.experiments.catalogue import listing

    if args.list:
        return print(*listing(), sep="\n")
    from mylib.experiments.choosing import choose
    from mylib.experiments.command import modules_from
    from mylib.experiments.training import check_task

    with modules_from(Path()):
        command = choose(args.subject, args.flags)
        settings = command.settings()
        if args.check:
            check_task(settings)
        command.run()


def _new(args: argparse.Namespace) -> None:
    from mylib.experiments.command import modules_from
    from mylib.experiments.copying import copy_script

    with modules_from(Path()):
        file = copy_script(args.algorithm, args.file, args.task)
    print(f"Wrote {file}. Edit it, and give its path to mylib train, sweep or tune.")


def _sweep(args: argparse.Namespace) -> None:
    from mylib.experiments.command import modules_from
    from mylib.experiments.sweeps import parse_seeds, plan, sweep

    seeds = parse_seeds(args.seeds)
    with modules_from(Path()):
        groups = plan(args.subject, args.flags, args.grid, args.logdir, len(seeds))
        failed = sweep(groups, seeds, args.jobs, args.ray_address, args.check)
    if failed:
        sys.exit(f"error: {failed} of the runs failed. The same command tries those again.")
    print(f"`mylib report` compares the runs in {args.logdir}.")


def _tune(args: argparse.Namespace) -> None:
    from mylib.experiments.choosing import choose
    from mylib.experiments.command import modules_from
    from mylib.experiments.tuning import Budget, tune

    budget = Budget(args.trials, args.finalists, args.final_seeds)
    with modules_from(Path()):
        command = choose(args.subject, args.flags)
        tune(command, args.search, args.logdir, budget, args.jobs, args.ray_address, args.check)
