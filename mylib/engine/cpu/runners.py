"""From a policy's form to what runs it. Importing this module imports Numba."""

from torch import nn

from mylib.engine.cpu.acting import Acting
from mylib.engine.cpu.passes import Passes
from mylib.engine.cpu.rounds import Rounds
from mylib.engine.cpu.steps.continuous import ContinuousStep
from mylib.engine.cpu.steps.gradient import GradientStep
from mylib.engine.cpu.steps.value import ValueStep
from mylib.engine.cpu.watch import Watch
from mylib.engine.cpu.worth import require_worthwhile
from mylib.engine.plans import ActingForm, GradientForm, LearningForm, ValueForm


def runner_for(
    watch: Watch, policy: nn.Module, form: LearningForm | ActingForm
) -> Acting | Passes | Rounds:
    if isinstance(form, ActingForm):
        watch.policy(policy, form.written_for, form.methods)
        return Acting(watch, form)
    watch.policy(policy, form.written_for)
    if isinstance(form, GradientForm):
        require_worthwhile((on_policy := GradientStep(watch, form)).weights, 1)
        return Passes(watch, on_policy)
    step = ValueStep(watch, form) if isinstance(form, ValueForm) else ContinuousStep(watch, form)
    require_worthwhile(step.weights, 1)
    return Rounds(watch, step)
