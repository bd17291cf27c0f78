"""Copying an example script, for a user to edit."""

import json
import re
from pathlib import Path

from mylib.core.errors import UsageError
from mylib.core.files import atomic_path
from mylib.experiments.catalogue import ENTRIES, entry_for, kind_of
from mylib.run.examples import EXAMPLES


def copy_script(algorithm: str, path: str | None, task: str | None) -> Path:
    """The copy has the algorithm, and any task, as its defaults."""
    entry = entry_for(algorithm, kind_of(task) if task else None)
    file = Path(path or f"train_{entry.algorithm.replace('-', '_')}.py")
    if file.suffix != ".py":
        raise UsageError(f"Give a file name that ends in .py: {file}")
    if file.exists():
        raise UsageError(f"{file} exists. Name another file after the algorithm.")
    source = (EXAMPLES / entry.script).read_text(encoding="utf-8")
    for name, value in filter(None, [entry.choice, ("task", task) if task else None]):
        source = _with_default(entry.script, source, name, value)
    with atomic_path(file) as partial:
        partial.write_text(source, encoding="utf-8")
    return file


def _with_default(script: str, source: str, name: str, value: str) -> str:
    """Where the script only inherits the setting, it gains a line after its class's docstring."""
    default = json.dumps(value)
    own = re.compile(rf'^(    {name}: .*? = )"[^"]*"', re.MULTILINE)
    if own.search(source):
        return own.sub(lambda found: found[1] + default, source, 1)
    opening = re.compile(r'^class Settings\(.*?""".*?"""\n\n', re.MULTILINE | re.DOTALL)
    siblings = [one.choice[1] for one in ENTRIES if one.script == script and one.choice]
    kind = "str" if name == "task" else f"Literal{json.dumps(siblings)}"
    return opening.sub(lambda found: f"{found[0]}    {name}: {kind} = {default}\n", source, 1)
