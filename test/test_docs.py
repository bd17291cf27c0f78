import ast
import doctest
import inspect
import json
import re
import runpy
import shlex
import shutil
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import gymnasium as gym
import pytest
import torch
from toys import ROOT, thorough

from mylib.cli import main
from mylib.net import continuous, discrete

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",  # starting Ray is slow, and test_ray.py does it too
    [thorough(page) if page.stem == "distributed" else page for page in filter(snippets, PAGES)],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_the_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "test/files/agent-format-1", "runs/cartpole")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    try:
        exec(compile("\n".join(snippets(page)), str(page), "exec"), {"__name__": "__main__"})
    finally:
        if "ray" in sys.modules:
            sys.modules["ray"].shutdown()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_snippets_use_only_public_names(page):
    for node in ast.walk(ast.parse("\n".join(snippets(page)))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("mylib."):
            assert {name.name for name in node.names} <= set(import_module(node.module).__all__)
        assert not re.match("_[a-z]", getattr(node, "attr", ""))


def test_the_manual_lists_every_page_and_example():
    contents = (ROOT / "mkdocs.yml").read_text()
    assert all(page.relative_to(ROOT / "docs").as_posix() in contents for page in PAGES[1:])
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert all(script.name in text for script in ROOT.glob("examples/*/*.py"))


def referenced():
    """Each class and function that the reference shows."""
    text = "".join(page.read_text("utf-8") for page in (ROOT / "docs/reference").glob("*.md"))
    for module in map(resolve_name, sorted(re.findall(r"^::: (\S+)", text, re.MULTILINE))):
        found = (getattr(module, name) for name in getattr(module, "__all__", ()))
        yield from (one for one in found if inspect.isclass(one) or inspect.isfunction(one))


def test_the_references_examples_run():
    names = {one.__name__: one for one in referenced()}
    names |= dict(gym=gym, torch=torch, continuous=continuous, discrete=discrete)
    runner = doctest.DocTestRunner()
    for one in set(referenced()):
        runner.run(doctest.DocTestParser().get_doctest(one.__doc__ or "", names, str(one), "", 0))
    assert runner.tries > 30 and not runner.failures


def test_the_reference_describes_every_argument():
    common = (ROOT / "docs/reference/arguments.md").read_text("utf-8")
    known, missing = {one.__name__: one for one in referenced()}, []
    for one in referenced():
        if one.__name__.endswith(("Settings", "Error", "Warning", "Role")):
            continue  # a setting's comment is its flag's help
        text = " ".join(kind.__doc__ or "" for kind in getattr(one, "__mro__", [one]))
        for other in re.findall(r"(?:rguments|ptions)\s+are\s+those\s+of\s+`(\w+)`", text):
            text += "".join(kind.__doc__ or "" for kind in getattr(known.get(other), "__mro__", ()))
        for name, argument in inspect.signature(one).parameters.items():
            is_starred = argument.kind in (argument.VAR_KEYWORD, argument.VAR_POSITIONAL)
            described = rf"`{name}\b|^\s*(\w+, )*{name}(, \w+)*:"
            if not is_starred and not re.search(described, text + common, re.MULTILINE):
                missing.append(f"{one.__name__}({name})")
    assert not missing, " ".join(missing)


SMALL = "--epoch 1 --step-per-epoch 256 --test-num 1"
BUDGETS = {"train": SMALL, "sweep": f"{SMALL} --seeds 0"}
BUDGETS["tune"] = f"{SMALL} --trials 2 --finalists 1 --final-seeds 1"


def follow(name, budgets):
    """Run a tutorial's program, its commands and its session, in the current folder."""
    text = (page := ROOT / "docs/tutorials" / name).read_text("utf-8")
    for program in snippets(page):
        Path("tutorial.py").write_text(program)
        runpy.run_path("tutorial.py")
    for line in re.findall(r"^mylib (.*)", text, re.MULTILINE):
        words = shlex.split(line.replace("plant:", "tutorial:"))
        main(words + budgets.get(words[0], "").split())
    session = doctest.DocTestParser().get_doctest(text.replace("```", ""), {}, name, name, 0)
    assert not doctest.DocTestRunner().run(session).failed


def test_the_first_tutorial_runs_on_a_small_budget(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("first-agent.md", BUDGETS | {"watch": "--record-steps 5"})
    assert all(map(Path.exists, map(Path, ("cartpole.gif", "report/report.html"))))


@pytest.mark.thorough
def test_the_tutorial_on_an_env_runs_on_a_small_budget(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("own-env.md", BUDGETS)
    assert all((tmp_path / name).exists() for name in ("episode.gif", "figure.pdf", "agent.onnx"))


@pytest.mark.parametrize("budget", ["--epoch 1 --update-per-epoch 20 --gamma 0.5", thorough("")])
def test_the_tutorial_on_a_table_ends_with_a_verdict(budget, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("table.md", {"train": budget})
    found = json.loads(Path("verdict.json").read_text())
    assert found["episodes"] == 400 and Path("verdict.png").exists()
    assert budget or found["verdict"] == "better"
