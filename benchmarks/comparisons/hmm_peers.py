"""An HMM with one Gaussian value, in each peer's terms."""

import jax
import numpy as np
from hmmlearn.hmm import GaussianHMM

jax.config.update("jax_enable_x64", True)


def hmmlearn_model(start, transition, means, variance, **options):
    """In its faster, scaling, implementation."""
    peer = GaussianHMM(len(start), implementation="scaling", **options)
    peer.startprob_, peer.transmat_ = start, transition
    peer.means_, peer.covars_ = means[:, None], np.full((len(start), 1), variance)
    return peer


def dynamax_parameters(peer, start, transition, means, variance):
    """With their properties."""
    return peer.initialize(
        initial_probs=jax.numpy.array(start),
        transition_matrix=jax.numpy.array(transition),
        emission_means=jax.numpy.array(means[:, None]),
        emission_covariances=jax.numpy.full((len(start), 1, 1), variance),
    )
