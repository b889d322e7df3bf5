"""The findings in plain words."""

from collections.abc import Iterator
from typing import Any

from tracker.diagnosis.memory import FORGOTTEN, Memory
from tracker.diagnosis.residuals import FEWEST, Agreement

_FAULTS = {
    "biased": "its forecasts are off to one side",
    "overconfident": "its typical errors are larger than the model says",
    "underconfident": "its typical errors are smaller than the model says",
    "heavy_tails": "it has more outliers than the model allows for",
    "correlated": "one error foretells the next, so the model misses something that persists",
}
_FEW_PARTICLES = 20


def describe(memory: Memory, agreement: Agreement | None, *, hidden: bool) -> str:
    """`hidden` says whether the model is an HMM. With no `agreement`, the observations were simulated."""
    sections = {
        "Chain": list(_chain(memory.chain)) if memory.chain else [],
        "Forgetting" + " (on simulated observations)" * (not agreement): list(_forgetting(memory, hidden)),
        "Fit": list(_fit(agreement, hidden)) if agreement else [],
    }
    return "\n\n".join("\n  ".join([title, *lines]) for title, lines in sections.items() if lines)


def _chain(chain: dict[str, Any]) -> Iterator[str]:
    yield f"Over {chain['seconds']:.3g} s, the Dobrushin coefficient is {chain['dobrushin']:.4g}."
    if doeblin := chain["doeblin"]:
        steps = f"{doeblin['steps']} such steps" if doeblin["steps"] > 1 else "one such step"
        yield f"Doeblin's condition holds over {steps} with epsilon {doeblin['epsilon']:.4g}: the chain is ergodic."
    else:
        yield "Doeblin's condition holds over no number of steps: the chain is periodic, or has several closed classes."
    for law in chain["invariant"]:
        yield "An invariant law" if len(chain["invariant"]) > 1 else "Its invariant law"
        yield "  " + ", ".join(f"{name} {chance:.4g}" for name, chance in law.items() if chance)


def _forgetting(memory: Memory, hidden: bool) -> Iterator[str]:
    if hidden and memory.chain:
        if epsilon := memory.chain["atar_zeitouni"]:
            yield (
                f"Two filters that start apart differ by at most 2 x (1 - {epsilon**2:.4g})^k after k steps"
                f" (Atar-Zeitouni epsilon {epsilon:.4g})."
            )
        else:
            yield "There is no guarantee that the filter forgets its start (Atar-Zeitouni epsilon 0)."
    if len(memory.measured) < 2:
        yield "There is no series long enough to measure it on."
        return
    what = "probabilities" if hidden else "log predictive densities"
    if memory.lag is None:
        yield (
            f"Measured, it does not forget: after {len(memory.measured)} observations the {what} of two filters"
            f" still differ by {memory.measured[-1]:.3g}. No lag is suggested."
        )
    else:
        close = f"by less than {FORGOTTEN}" if memory.measured[memory.lag] <= FORGOTTEN else "only by their own noise"
        yield f"Measured, the {what} of two filters differ {close} after {memory.lag + 1} observations."
        yield f"Suggested output.lag = {max(memory.lag, 1)}."
    yield f"Each window of a refit has a burn-in of {memory.burn_in}."


def _fit(agreement: Agreement, hidden: bool) -> Iterator[str]:
    yield f"{agreement.observations:,} observations, log-likelihood {agreement.loglik:.2f}."
    if agreement.values:
        width = max(map(len, ["value", *agreement.values]))
        yield "Normalised innovations should have mean 0 and size 1, be 95% inside their interval, and be white:"
        yield f"  {'value':{width}}    count   mean   size typical  inside  wild  lag 1  p(white)"
        for name, each in agreement.values.items():
            sizes = f"{each.count:8,} {each.mean:6.2f} {each.rms:6.2f} {each.typical:7.2f} {each.coverage:7.1%}"
            yield f"  {name:{width}} {sizes} {each.wild:5,} {each.autocorrelation[0]:6.2f} {each.whiteness:9.3f}"
    if ess := agreement.ess:
        yield (
            f"Of {ess['particles']:,} particles, {ess['median']:,.0f} are effective as a rule, and under"
            f" {ess['low']:,.0f} one time in twenty." + " That is too few." * (ess["low"] < _FEW_PARTICLES)
        )
    if agreement.fits is None:
        yield f"Whether the model fits cannot be told: no value has {FEWEST} forecasts with a known distribution."
        return
    yield "The model fits." if agreement.fits else "The model does not fit."
    if agreement.impossible:
        yield f"- It gives {agreement.impossible:,} of the observations no chance at all."
    for name, each in agreement.values.items():
        yield from [f"- {name}: {'; '.join(map(_FAULTS.__getitem__, each.faults))}."] * bool(each.faults)
    faults = {fault for each in agreement.values.values() for fault in each.faults}
    if faults - {"heavy_tails"}:
        other = "more states" if hidden else "another motion, or modes"
        flag = " --drop-outliers" * ("heavy_tails" in faults)
        yield f"Try `trackerd fit --output FILE{flag}`. If that does not mend it, try {other}."
    if "heavy_tails" in faults and not hidden:
        yield "For outliers, give the sensor `dof = 4`; if it has a `dof`, a lower one."
