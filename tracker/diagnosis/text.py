"""The findings in plain words."""

from collections.abc import Iterator
from typing import Any

from tracker.diagnosis.forgetting import FORGOTTEN, Forgetting
from tracker.diagnosis.innovations import FEWEST, GoodnessOfFit

_FAULTS = {
    "biased": "its forecasts are off to one side",
    "overconfident": "its typical errors are larger than the model says",
    "underconfident": "its typical errors are smaller than the model says",
    "heavy_tails": "it has more outliers than the model allows for",
    "correlated": "one error foretells the next, so the model misses something that persists",
}
_FEW_PARTICLES = 20


def describe(forgetting: Forgetting, fit: GoodnessOfFit | None, *, is_hmm: bool, gated: bool) -> str:
    """With no `fit`, the observations were simulated."""
    sections = {
        "Chain": list(_chain(forgetting.chain)) if forgetting.chain else [],
        "Forgetting" + " (on simulated observations)" * (not fit): list(_forgetting(forgetting, is_hmm)),
        "Fit": list(_fit(fit, is_hmm, gated)) if fit else [],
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


def _forgetting(forgetting: Forgetting, is_hmm: bool) -> Iterator[str]:
    if is_hmm and forgetting.chain:
        if epsilon := forgetting.chain["atar_zeitouni"]:
            yield (
                f"Two filters that start apart differ by at most 2 x (1 - {epsilon**2:.4g})^k after k steps"
                f" (Atar-Zeitouni epsilon {epsilon:.4g})."
            )
        else:
            yield "There is no guarantee that the filter forgets its start (Atar-Zeitouni epsilon 0)."
    if len(forgetting.measured) < 2:
        yield "There is no series long enough to measure it on."
        return
    what = "probabilities" if is_hmm else "log predictive densities"
    if forgetting.lag is None:
        yield (
            f"Measured, it does not forget: after {len(forgetting.measured)} observations the {what} of two filters"
            f" still differ by {forgetting.measured[-1]:.3g}. No lag is suggested."
        )
    else:
        close = (
            f"by less than {FORGOTTEN}"
            if forgetting.measured[forgetting.lag] <= FORGOTTEN
            else "only by their own noise"
        )
        yield f"Measured, the {what} of two filters differ {close} after {forgetting.lag + 1} observations."
        yield f"Suggested output.lag = {max(forgetting.lag, 1)}."
    yield f"Each window of a refit has a burn-in of {forgetting.burn_in}."


def _fit(fit: GoodnessOfFit, is_hmm: bool, gated: bool) -> Iterator[str]:
    yield f"{fit.observations:,} observations, log-likelihood {fit.loglik:.2f}."
    if fit.values:
        width = max(map(len, ["value", *fit.values]))
        yield "Normalised innovations should have mean 0 and size 1, be 95% inside their interval, and be white:"
        yield f"  {'value':{width}}    count   mean   size typical  inside  wild  lag 1  p(white)"
        for name, each in fit.values.items():
            sizes = f"{each.count:8,} {each.mean:6.2f} {each.rms:6.2f} {each.typical:7.2f} {each.coverage:7.1%}"
            yield f"  {name:{width}} {sizes} {each.wild:5,} {each.autocorrelation[0]:6.2f} {each.whiteness:9.3f}"
    if ess := fit.ess:
        yield (
            f"Of {ess['particles']:,} particles, {ess['median']:,.0f} are effective as a rule, and under"
            f" {ess['low']:,.0f} one time in twenty." + " That is too few." * (ess["low"] < _FEW_PARTICLES)
        )
    if fit.fits is None:
        yield f"Whether the model fits cannot be told: no value has {FEWEST} forecasts with a known distribution."
        return
    yield "The model fits." if fit.fits else "The model does not fit."
    if fit.impossible:
        yield f"- It gives {fit.impossible:,} of the observations no chance at all."
    for name, each in fit.values.items():
        if each.faults:
            yield f"- {name}: {'; '.join(_FAULTS[fault] for fault in each.faults)}."
    faults = {fault for each in fit.values.values() for fault in each.faults}
    if faults - {"heavy_tails"}:
        other = "more states" if is_hmm else "another motion, or modes"
        flag = " --drop-outliers" * ("heavy_tails" in faults and not gated)
        yield f"Try `trackerd fit --output FILE{flag}`. If that does not mend it, try {other}."
    if "heavy_tails" in faults and not is_hmm:
        yield "For outliers, give the sensor `dof = 4`; if it has a `dof`, a lower one."
