"""What training scripts share: settings, and a `Run` that owns everything around the training."""

from mylib.run.datasets import load_expert
from mylib.run.directory import make_run_directory
from mylib.run.outputs.curve import check_picture_path
from mylib.run.run import Run
from mylib.run.settings.atari import AtariDQNSettings
from mylib.run.settings.base import GymSettings, RunSettings
from mylib.run.settings.bonuses import BonusSettings, RolloutBonusSettings
from mylib.run.settings.goals import HindsightSettings
from mylib.run.settings.grids import MiniGridSettings
from mylib.run.settings.offline import OfflineSettings
from mylib.run.settings.offpolicy import DQNSettings, OffPolicySettings
from mylib.run.settings.onpolicy import OnPolicySettings
from mylib.run.settings.parsing import parse_settings, run_script
from mylib.run.settings.recurrent import RecurrentSettings
from mylib.run.settings.roles import (
    Formerly,
    Fraction,
    Goal,
    Incidental,
    Needs,
    NonNegative,
    Output,
    Positive,
    Role,
    Search,
    Training,
    needs,
)
from mylib.run.settings.units import RAW_UNITS, UnitSettings
from mylib.run.settings.worlds import WorldSettings
from mylib.run.shipping.agent import Agent, load_agent
from mylib.run.shipping.saving import save_agent

__all__ = [
    "RAW_UNITS",
    "Agent",
    "AtariDQNSettings",
    "BonusSettings",
    "DQNSettings",
    "Formerly",
    "Fraction",
    "Goal",
    "GymSettings",
    "HindsightSettings",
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
    "RolloutBonusSettings",
    "Run",
    "RunSettings",
    "Search",
    "Training",
    "UnitSettings",
    "WorldSettings",
    "check_picture_path",
    "load_agent",
    "load_expert",
    "make_run_directory",
    "needs",
    "parse_settings",
    "run_script",
    "save_agent",
]
