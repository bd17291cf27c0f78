import ast
import re
import shlex
import shutil
import sys
from importlib import import_module

import pytest
from toys import ROOT, thorough

from mylib.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",  # starting Ray is slow, and test_ray.py does it too
    [thorough(page) if page.stem == "distributed" else page for page in filter(snippets, PAGES)],
    ids=lambda page: page.name,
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs


@pytest.mark.parametrize(("page", "most"), [("own-algorithm.md", 40), ("own-bonus.md", 30)])
def test_an_extension_is_short(page, most):
    assert snippets(ROOT / "docs/how-to" / page)[0].count("\n") < most


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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


@pytest.mark.thorough
def test_the_tutorials_commands_run_on_a_small_budget(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tutorial.py").write_text(snippets(page := ROOT / "docs/tutorials/own-env.md")[0])
    small = {"train": "", "sweep": "--seeds 0", "tune": "--trials 2 --finalists 1 --final-seeds 1"}
    for line in re.findall(r"^mylib (.*)", page.read_text("utf-8"), re.MULTILINE):
        words = shlex.split(line.replace("plant:", "tutorial:"))
        if words[0] in small:
            words += f"--epoch 1 --step-per-epoch 256 --test-num 1 {small[words[0]]}".split()
        main(words)
    assert all((tmp_path / name).exists() for name in ("episode.gif", "figure.pdf", "agent.onnx"))
