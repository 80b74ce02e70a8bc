"""Going on training a SPEC network from the weights of a checkpoint."""

import logging
from dataclasses import replace

from ffruntime.errors import OptionError
from fftrain.checkpoint import Checkpoint
from fftrain.rules.base import Rule
from fftrain.rules.registry import find_rule
from fftrain.settings import Request
from fftrain.training.optimizer import RATES

RATE_SHARE = 0.1  # of the rate for a new network, which would undo much of what the weights hold

log = logging.getLogger("ffedge")


def continuing(request: Request, earlier: Checkpoint) -> Request:
    """What the user leaves out is as it was, but for a lower rate, and for what depends on the amount of data."""
    old = earlier.summary.settings
    rule, optimizer = request.rule or old.rule, request.optimizer or old.optimizer
    if rule != old.rule and find_rule(rule).body is not find_rule(old.rule).body:
        raise OptionError(f"The rule {rule} builds other layers than the checkpoint's, {old.rule}. Leave out --rule.")
    same = rule == old.rule
    return replace(
        request,
        model=old.model,
        rule=rule,
        chunk=request.chunk or (old.chunk if same else None),
        lr=request.lr or min(RATE_SHARE * RATES[optimizer], old.lr),
        optimizer=optimizer,  # type: ignore[arg-type]
        rule_options={**(old.rule_options if same else {}), **request.rule_options},
        recipe="paper" if "paper" in (request.recipe, old.recipe) else "ours",
    )


def take_weights(rule: Rule, earlier: Checkpoint) -> None:
    """For the same task, all that the rule has a place for. For another, the bodies and the input's scale."""
    own, same_task = rule.state_dict(), rule.task == earlier.network.task
    fitting = {name: old for name, old in earlier.state.items() if name in own and old.shape == own[name].shape}
    kernels = {id(conv.weight) for body in rule.bodies for conv in body.convolutions}
    needed = {name for name, parameter in rule.named_parameters() if id(parameter) in kernels}
    bodies = [{name for name in state if name.startswith("bodies.")} for state in (own, earlier.state)]
    if bodies[0] != bodies[1] or not needed <= fitting.keys():
        raise OptionError(
            "With these classes and rule options, the rule builds other layers than the checkpoint has. "
            f"Train anew, with --model {earlier.summary.settings.model}."
        )
    kept = {name: old for name, old in fitting.items() if same_task or name.startswith(("inputs.", "bodies."))}
    rule.load_state_dict(kept, strict=False)
    if rule.task != replace(earlier.network.task, from_last=False):  # such readouts are fitted anew in any case
        log.info(
            "The data has other classes or targets than the checkpoint: the layers stay, and the readouts start anew."
        )
