"""The libraries that mylib is timed beside. `python benchmark/peers.py` installs them.

They go into .peers, an environment that falls back on this one, so that all use the same torch,
NumPy and gymnasium. Each has a folder of its own there, as two share a name.
"""

import os
import subprocess
import sysconfig
import venv
from pathlib import Path

HOME = Path(__file__).parent.parent / ".peers"
PYTHON = HOME / ("Scripts" if os.name == "nt" else "bin") / "python"
PEERS = {
    "tianshou-0.5.1": ["tianshou==0.5.1"],
    "tianshou-2.0.1": ["tianshou==2.0.1"],
    "sb3": ["sb3-contrib", "stable-baselines3"],
    "d3rlpy": ["d3rlpy"],
}
THEIR_NEEDS = (
    "colorama dataclasses-json deepdiff gym numba opencv-python-headless overrides pandas "
    "pettingzoo scikit-learn sensai-utils structlog"
)


def is_installed(peer: str) -> bool:
    return (HOME / peer).is_dir()


def environment(peer: str) -> dict[str, str]:
    """The variables under which `PYTHON` imports `peer`."""
    return {**os.environ, "PYTHONPATH": str(HOME / peer)}


def install() -> None:
    venv.create(HOME, clear=True, symlinks=os.name != "nt")
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(HOME)}))
    ours = sysconfig.get_path("purelib")
    (packages / "ours.pth").write_text(f"import site; site.addsitedir({ours!a})\n")
    pip = [str(PYTHON), "-m", "pip", "install"]
    subprocess.run([*pip, *THEIR_NEEDS.split()], check=True)
    for peer, names in PEERS.items():
        subprocess.run([*pip, "--no-deps", "--target", str(HOME / peer), *names], check=True)


if __name__ == "__main__":
    install()
