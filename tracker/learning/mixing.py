"""How fast a model's chain forgets where it started."""

from typing import Any

from engine.markov.ergodicity import atar_zeitouni, dobrushin, doeblin, invariant_laws
from engine.numerics.ladder import FINE_TICK
from tracker.config.named import NamedModel


def coefficients(named: NamedModel, seconds: float = 1.0) -> dict[str, Any]:
    """Of one step of the chain, or of so many `seconds` if its time is continuous. Empty for a model with none."""
    if not named.chain:
        return {}
    seconds = seconds if named.chain.tick == FINE_TICK else named.chain.tick
    transition = named.chain.over(round(seconds / named.chain.tick))
    minorised = doeblin(transition)
    return {
        "chain": {
            "seconds": seconds,
            "dobrushin": dobrushin(transition),
            "doeblin": minorised and minorised._asdict(),
            "atar_zeitouni": atar_zeitouni(transition),
            "invariant": [dict(zip(named.labels, law, strict=True)) for law in invariant_laws(transition).tolist()],
        }
    }
