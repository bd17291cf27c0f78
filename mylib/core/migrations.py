"""Turning the state that an earlier release gave for a policy, bonus or noise into today's."""

from collections.abc import Collection
from typing import Any

from mylib.core.errors import UsageError

STATE_FORMAT = 2

# Format 1 had no number. It held each numeric attribute under its own name, settings included.
_KEYS_OF_FORMAT_1 = {
    "_iter": "updates",
    "_cnt": "updates",
    "_last": "last_actor_loss",
    "_x": "position",
    "ret_rms": "return_moments",
}
_SETTINGS_OF_FORMAT_1 = """
    action_scaling carry_state forward_loss_weight lr_scale max_action_num output_dim reward_scale
    scale tau _action_width _actions _acts_with_bonus _alpha _average_updates _batch _batch_size
    _beta _blank _bonus_discount _burn_in _carries_state _clip _clip_apart _clip_loss_grad
    _copied_share _count _deterministic_eval _dt _dual_clip _encoder_interval _eps _flags
    _forward_weight _freq _gamma _grad_norm _is_auto_alpha _is_double _kl_weight _lambda _lifelong
    _log_tau _lr _max_grad_norm _min_q_weight _momentum _mu _n_step _newest _noise_clip _norm_adv
    _num_atoms _num_quantiles _online_sample_size _picture_interval _policy_noise _proportion
    _ratio_upper_bound _recompute_adv _recurrent _rescales _rew_norm _sample_size _sequence_length
    _shift _shrinkage _sigma _steps_per_env _stores_state _stride _target _target_copies
    _target_entropy _target_kl _target_sample_size _theta _truncation_is_terminal _unroll _v_max
    _v_min _value_clip _weight_ent _weight_reg _weight_vf _window _x0
""".split()  # noqa: SIM905
_ABSENT_FROM_FORMAT_1 = {"updates": 0, "overshoot": 0.0, "position": 0.0}


def migrated_state(
    state: dict[str, Any], keys: Collection[str], added: Collection[str]
) -> dict[str, Any]:
    """For an object that now declares `keys`, and to which its user `added` these attributes."""
    if "format" in state or "added" in state:
        if (version := state.get("format", STATE_FORMAT)) != STATE_FORMAT:
            raise UsageError(f"this state has format {version!r}; upgrade mylib to load it")
        return state
    present: dict[str, Any] = {key: _ABSENT_FROM_FORMAT_1.get(key) for key in keys}
    others = {}
    for name, value in state.items():
        key = _KEYS_OF_FORMAT_1.get(name, name.removeprefix("_"))
        if name not in added and key in keys:
            present[key] = present[key] if value is None else value
        elif name in added or name not in _SETTINGS_OF_FORMAT_1:
            others[name] = value
    return {"format": STATE_FORMAT, "settings": {}, "added": others, **present}
