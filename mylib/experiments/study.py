"""Optuna's record of a search, which proposes settings and says which trials to give up."""

from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, Trial, TrialState
from sqlalchemy import URL

from mylib.core.errors import UsageError
from mylib.experiments.ranges import Range

STUDY_NAME = "study.db"

_RANDOM_TRIALS = 8
_KEPT_ONE_IN = 3  # at a ninth of the epochs, and again at a third
_STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}


class Study:
    """A trial that an earlier process left running is asked for again, under the same number.

    Args:
        subject: all that defines the search, as JSON's types. One on disk must have the same.
    """

    def __init__(
        self, folder: Path, subject: dict[str, Any], ranges: dict[str, Range], epochs: int
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._ranges, self._epochs = ranges, epochs
        self._study = study = optuna.create_study(
            storage=URL.create("sqlite", database=str(folder / STUDY_NAME)).render_as_string(),
            pruner=optuna.pruners.SuccessiveHalvingPruner(
                min_resource=max(1, epochs // _KEPT_ONE_IN**2), reduction_factor=_KEPT_ONE_IN
            ),
            study_name="mylib",
            direction="maximize",
            load_if_exists=True,
        )
        for name, value in subject.items():
            if (saved := study.user_attrs.get(name, value)) != value and study.trials:
                raise UsageError(
                    f"The search in {folder} has other {name}: {saved}. Repeat its command, or "
                    "choose another --logdir."
                )
            study.set_user_attr(name, value)
        # Seeded by its length, so that a resumed search does not draw its first points again.
        study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=len(study.trials)
        )
        for trial in study.get_trials(states=[TrialState.RUNNING]):
            if "point" in trial.user_attrs:
                study.enqueue_trial(trial.params, user_attrs=trial.user_attrs)
            study.tell(trial.number, state=TrialState.FAIL)

    def ask(self) -> tuple[Trial, int, dict[str, str]]:
        """A trial, its number and its settings."""
        trial = self._study.ask()
        point = {name: one.draw(trial, name) for name, one in self._ranges.items()}
        if (number := trial.user_attrs.get("number")) is None:
            number = 1 + max(self._latest(), default=-1)
        trial.set_user_attr("number", number)
        trial.set_user_attr("point", point)
        return trial, number, point

    def is_hopeless(self, trial: Trial, epoch: int, best_score: float) -> bool:
        trial.report(best_score, epoch)
        return 2 * epoch <= self._epochs and trial.should_prune()  # later, little is saved

    def tell(self, trial: Trial, score: float | None, is_pruned: bool, note: str = "") -> None:
        trial.set_user_attr("note", note)
        if is_pruned or score is None:
            self._study.tell(trial, state=TrialState.PRUNED if is_pruned else TrialState.FAIL)
        else:
            self._study.tell(trial, score)

    def rows(self) -> list[dict[str, Any]]:
        """Of each trial that has ended: its number, state, score, note and settings as `point`."""
        ended = [one for _, one in sorted(self._latest().items()) if one.state in _STATES]
        return [
            {"note": "", **one.user_attrs, "state": _STATES[one.state], "score": one.value}
            for one in ended
        ]

    def _latest(self) -> dict[int, FrozenTrial]:
        trials = self._study.get_trials(deepcopy=False)
        return {one.user_attrs["number"]: one for one in trials if "number" in one.user_attrs}
