"""Prints each public name or argument of Tianshou's that mylib lacks, and then a count."""

import inspect
import pkgutil
from importlib import import_module

import tianshou


def lacking(theirs, ours, where):
    if inspect.isclass(theirs):
        kinds = [kind for kind in theirs.__mro__ if kind.__module__.startswith("tianshou")]
        members = {name for kind in kinds for name in vars(kind) if not name.startswith("_")}
        yield from (f"{where}.{name}" for name in members if not hasattr(ours, name))
    is_callable = inspect.isclass(theirs) or inspect.isfunction(theirs)
    if not is_callable or where.endswith("RandomPolicy"):  # which takes the action space first
        return
    wanted, taken = (inspect.signature(one).parameters.values() for one in (theirs, ours))
    if not any(one.kind is one.VAR_POSITIONAL for one in taken):
        named = [one.name for one in wanted if one.kind is one.POSITIONAL_OR_KEYWORD]
        for name, own in zip(named, [*(one.name for one in taken), *[None] * len(named)]):
            if name != own and name != "save_fn":  # which is taken as a keyword
                yield f"{where}({name}=)"


count = 0
for found in pkgutil.walk_packages(tianshou.__path__, "tianshou."):
    module, path = import_module(found.name), found.name.replace("tianshou", "mylib", 1)
    own = [name for name, x in vars(module).items() if getattr(x, "__module__", "") == found.name]
    for name in getattr(module, "__all__", [name for name in own if not name.startswith("_")]):
        count += 1
        if not hasattr(twin := import_module(path), name):
            print(f"{path}.{name}")
        else:
            print(*lacking(getattr(module, name), getattr(twin, name), f"{path}.{name}"))
print(count)
