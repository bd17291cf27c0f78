"""Where a setting's value comes from if no flag gives it: a recipe, a preset or an earlier run."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mylib.core.errors import UsageError
from mylib.data.files.loading import is_pickle
from mylib.run.settings.base import RunSettings
from mylib.run.settings.config_file import CONFIG_NAME, read_settings
from mylib.run.settings.roles import Role, flag, listed, role_of
from mylib.run.weights import weights_file

Recipes = Mapping[Any, Any]  # each value maps the names of settings to their values
Values = dict[str, Any]

_WITH_WEIGHTS = {Role.LEARNING, Role.INCIDENTAL, Role.GOAL}
_WITH_CONFIG = {*_WITH_WEIGHTS, Role.TIME_LIMIT}
_WHEN_RESUMING = {*_WITH_WEIGHTS, Role.OUTPUT}


class Choices(NamedTuple):
    """The flags that decide what the defaults of the others are."""

    task: str | None
    algo: str | None
    preset: str | None
    config: str | None
    resume_path: str | None
    run_dir: str | None


class Defaults(NamedTuple):
    values: Values
    saved: Values  # all that was read from an earlier run, whether it is taken or not


@dataclass(frozen=True)
class Sources:
    """A script's tables, and what its command line chooses. `given` names all of its flags."""

    cls: type[RunSettings]
    recipes: Recipes
    presets: Recipes
    algos: Recipes
    chosen: Choices
    given: Collection[str]

    def defaults(self) -> Defaults:
        chosen = self.chosen
        if chosen.preset is not None and chosen.preset not in self.presets:
            names = ", ".join(name for name in self.presets if isinstance(name, str))
            remedy = f"Choose from: {names}." if names else "This script has none."
            raise UsageError(f"Unknown preset {chosen.preset!r}. {remedy}")
        if chosen.config and chosen.preset:
            raise UsageError("--config and --preset each set every default; give only one.")
        if chosen.run_dir and (own := Path(chosen.run_dir, CONFIG_NAME)).is_file():
            return self._of_begun_run(own)
        if chosen.config:
            return self._of_config(Path(chosen.config))
        if chosen.resume_path:
            beside = weights_file(chosen.resume_path).with_name(CONFIG_NAME)
            if beside.exists():
                return self._of_weights(beside)
        return Defaults(self._tuned(self._choose({})), {})

    def _of_begun_run(self, file: Path) -> Defaults:
        saved = read_settings(file, self.cls)
        for name in ("task", "algo", "preset", "resume_path"):
            if (value := getattr(self.chosen, name)) not in (None, saved.get(name)):
                had = f"{flag(name)} {saved[name]}" if saved.get(name) else f"no {flag(name)}"
                raise UsageError(
                    f"The run in {file.parent} began with {had}, and cannot resume with "
                    f"{flag(name)} {value}. Leave that out, or give another --run-dir."
                )
        values = self._taken(saved, _WHEN_RESUMING)
        if self.chosen.config:  # `Run` refuses it if it would change the learning
            values |= self._taken(read_settings(Path(self.chosen.config), self.cls), _WITH_CONFIG)
        return Defaults(values, saved)

    def _of_config(self, file: Path) -> Defaults:
        saved = read_settings(file, self.cls)
        chosen = self._choose(saved)
        self._refuse_hybrid(saved, chosen, file)
        unsaid = self.algos.get(chosen.get("algo"), {})  # a hand-written file may be partial
        return Defaults({**unsaid, **self._taken(saved, _WITH_CONFIG)}, saved)

    def _of_weights(self, file: Path) -> Defaults:
        saved = read_settings(file, self.cls)
        values, chosen = self._taken(saved, _WITH_WEIGHTS), self._choose(saved)
        if chosen.get("task") != saved.get("task"):  # the network stays, and the goal does not
            values = self._taken(self._tuned(chosen), {Role.GOAL})
            values |= self._taken(saved, _WITH_WEIGHTS - {Role.GOAL})
        if chosen.get("preset") == saved.get("preset"):
            self._refuse_hybrid(saved, chosen | {"task": saved.get("task")}, file)
            return Defaults(values, saved)
        # Another preset replaces the run's recipe, but not its task or its own flags.
        recipe = asdict(self.cls()) | self._tuned(saved)
        own = {name: value for name, value in values.items() if value != recipe[name]}
        return Defaults(own | self._tuned(chosen), saved)

    def _refuse_hybrid(self, saved: Values, chosen: Values, file: Path) -> None:
        """Another task or algorithm brings values of its own, which would lose to the file's."""
        before, after = (asdict(self.cls()) | self._tuned(one) for one in (saved, chosen))
        causes = [name for name in ("task", "algo") if chosen.get(name) != saved.get(name)]
        unsettled = [
            flag(name)
            for name, value in saved.items()
            if after[name] not in (before[name], value) and name not in self.given
        ]
        if unsettled:
            cause = " ".join(f"{flag(name)} {chosen[name]}" for name in causes)
            raise UsageError(
                f"{cause} comes with other values than the config {file} has for "
                f"{listed(unsettled, 'and')}. Give each of those flags, or start without that run."
            )

    def _choose(self, saved: Values) -> Values:
        """`saved`, with the flags that pick rows of the tables."""
        picks = dict(task=self.chosen.task, algo=self.chosen.algo, preset=self.chosen.preset)
        return saved | {name: value for name, value in picks.items() if value is not None}

    def _tuned(self, chosen: Values) -> Values:
        """What the tables hold for the task or preset, and the algorithm, in `chosen`."""
        picks = asdict(self.cls()) | chosen
        preset, algo = picks["preset"], picks.get("algo")
        table, name = (self.presets, preset) if preset else (self.recipes, picks["task"])
        return {**table.get(name, {}), **self.algos.get(algo, {}), **table.get((name, algo), {})}

    def _taken(self, saved: Values, roles: Collection[Role]) -> Values:
        kept = {name: value for name, value in saved.items() if role_of(self.cls, name) in roles}
        if is_pickle(kept.get("load_buffer_name") or ""):  # it can run code, so the user names it
            kept["load_buffer_name"] = ""
        return kept
