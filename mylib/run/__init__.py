"""What training scripts share: settings, and a `Run` that owns everything around the training."""

from mylib.run.atari import AtariDQNSettings
from mylib.run.bonuses import BonusSettings
from mylib.run.checks import check_picture_path
from mylib.run.directory import make_run_directory
from mylib.run.grids import MiniGridSettings
from mylib.run.offpolicy import DQNSettings, OffPolicySettings
from mylib.run.onpolicy import OnPolicySettings
from mylib.run.parsing import parse_settings, run_script
from mylib.run.recurrent import RecurrentSettings
from mylib.run.roles import (
    Fraction,
    Goal,
    Incidental,
    Needs,
    NonNegative,
    Output,
    Positive,
    Role,
    Training,
    needs,
)
from mylib.run.run import Run
from mylib.run.settings import GymSettings, OfflineSettings, RunSettings
from mylib.run.shipping.agent import Agent, load_agent
from mylib.run.worlds import WorldSettings

__all__ = [
    "Agent",
    "AtariDQNSettings",
    "BonusSettings",
    "DQNSettings",
    "Fraction",
    "Goal",
    "GymSettings",
    "Incidental",
    "MiniGridSettings",
    "Needs",
    "NonNegative",
    "OffPolicySettings",
    "OfflineSettings",
    "OnPolicySettings",
    "Output",
    "Positive",
    "RecurrentSettings",
    "Role",
    "Run",
    "RunSettings",
    "Training",
    "WorldSettings",
    "check_picture_path",
    "load_agent",
    "make_run_directory",
    "needs",
    "parse_settings",
    "run_script",
]
