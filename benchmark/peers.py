"""The libraries that mylib is timed beside. `python benchmark/peers.py [PEER ...]` installs them.

They go into .peers, an environment that falls back on this one, so that all use the same torch,
NumPy and gymnasium. Each has a folder of its own there, as two share a name. SBX's folder is an
environment, for JAX, and so is RLtools', whose MKL must not meet the one inside torch.
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import version
from pathlib import Path

HOME = (Path(__file__).parent.parent / ".peers").resolve()
INTERPRETER = Path("Scripts/python.exe" if os.name == "nt" else "bin/python")
PYTHON = HOME / INTERPRETER
PEERS = {
    "tianshou-0.5.1": ["tianshou==0.5.1"],
    "tianshou-2.0.1": ["tianshou==2.0.1"],
    "sb3": ["sb3-contrib", "stable-baselines3"],
    "d3rlpy": ["d3rlpy"],
    "sbx": ["sbx-rl"],
    "rltools": ["rltools", "mkl", "mkl-include"],
}
APART = ("sbx", "rltools")  # those with an environment of their own
THEIR_NEEDS = (
    "colorama dataclasses-json deepdiff gym numba opencv-python-headless overrides pandas "
    "pettingzoo scikit-learn sensai-utils structlog"
)


def is_installed(peer: str) -> bool:
    return (HOME / peer).is_dir()


def python(peer: str | None) -> Path:
    """The interpreter that runs `peer`, or mylib for None."""
    if peer in APART:
        return HOME / peer / INTERPRETER
    return PYTHON if PYTHON.exists() else Path(sys.executable)


def environment(peer: str) -> dict[str, str]:
    """The variables under which `python(peer)` imports `peer`."""
    return {**os.environ, "PYTHONPATH": str(HOME / peer)}


def install(peer: str) -> None:
    folder = HOME / peer
    shutil.rmtree(folder, ignore_errors=True)
    try:
        if peer == "rltools":
            _install_rltools(folder)
        elif peer in APART:
            _create(folder, falls_back=True)
            _pip(python(peer), *PEERS[peer])
        else:
            _pip(PYTHON, "--no-deps", "--target", str(folder), *PEERS[peer])
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)  # half a peer must not count as installed
        raise


def _install_rltools(folder: Path) -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        print("Skipped rltools: it links to MKL only on Linux for x86-64.")
    elif not (shutil.which("g++") or shutil.which("clang++")):
        print("Skipped rltools: install g++ or clang++, then run this script again.")
    else:
        _create(folder, falls_back=False)
        alike = [f"{name}=={version(name)}" for name in ("gymnasium", "numpy", "psutil")]
        _pip(python("rltools"), *PEERS["rltools"], *alike)


def _create(folder: Path, falls_back: bool) -> None:
    venv.create(folder, symlinks=os.name != "nt", with_pip=not falls_back)
    if falls_back:
        packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
        ours = sysconfig.get_path("purelib")
        (packages / "ours.pth").write_text(f"import site; site.addsitedir({ours!a})\n")


def _pip(interpreter: Path, *arguments: str) -> None:
    subprocess.run([str(interpreter), "-m", "pip", "install", *arguments], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Installs the peers that mylib is timed beside.")
    parser.add_argument("peers", nargs="*", help=f"any of {', '.join(PEERS)}; by default, all")
    named = parser.parse_args().peers
    if unknown := [name for name in named if name not in PEERS]:
        parser.error(f"there is no peer named {unknown[0]}; choose from {', '.join(PEERS)}")
    if not named and HOME.exists():
        shutil.rmtree(HOME)
    if not PYTHON.exists():
        _create(HOME, falls_back=True)
        _pip(PYTHON, *THEIR_NEEDS.split())
    for peer in named or PEERS:
        install(peer)


if __name__ == "__main__":
    main()
