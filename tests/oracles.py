"""Answers by other derivations: one dense joint Gaussian, every path, a fine grid."""

import itertools

import numpy as np
from scipy.integrate import quad_vec
from scipy.linalg import block_diag, expm
from scipy.stats import multivariate_normal


def walk_covariance(t, density=1.0, start_variance=2.0):
    elapsed = np.asarray(t, float) - np.min(t)
    return start_variance + density * np.minimum.outer(elapsed, elapsed)


def walk_posterior(t, values, noise=1.0):
    """Mean and variance at the newest time, and the log-likelihood of all the values."""
    prior, last = walk_covariance(t), np.argmax(t)
    joint = prior + np.diag(np.broadcast_to(noise, len(t)))
    gain = np.linalg.solve(joint, prior[last])
    return gain @ values, prior[last, last] - gain @ prior[last], multivariate_normal(cov=joint).logpdf(values)


def path_covariance(t, density, velocity_variance):
    """Of one axis's positions at times t and then its velocities, for integrated Brownian motion from position 0."""
    s, u = np.meshgrid(t - t[0], t - t[0], indexing="ij")
    early = np.minimum(s, u)
    xx = velocity_variance * s * u + density * early**2 * (np.maximum(s, u) / 2 - early / 6)
    xv = velocity_variance * s + density * early * (s - early / 2)
    return np.block([[xx, xv], [xv.T, velocity_variance + density * early]])


def axis_posterior(t, values, noise, density=0.05, velocity_variance=9.0):
    """Position and velocity at the last time, under a flat law of the first position. NaN is unobserved."""
    n, seen = len(t), np.flatnonzero(~np.isnan(values))
    prior, last = path_covariance(t, density, velocity_variance), [n - 1, 2 * n - 1]
    inverse = np.linalg.inv(prior[np.ix_(seen, seen)] + np.diag(np.broadcast_to(noise, n)[seen]))
    gain = prior[np.ix_(last, seen)] @ inverse
    offset = inverse.sum(axis=0) @ values[seen] / inverse.sum()
    unexplained = np.array([1.0, 0.0]) - gain.sum(axis=1)
    cov = prior[np.ix_(last, last)] - gain @ prior[np.ix_(seen, last)]
    return gain @ values[seen] + unexplained * offset, cov + np.outer(unexplained, unexplained) / inverse.sum()


def axis_loglik(t, values, noise, density, velocity_variance):
    """Of the later values given the first, which is that of their differences from it."""
    n, seen = len(t), np.flatnonzero(~np.isnan(values))
    joint = path_covariance(t, density, velocity_variance)[:n, :n] + np.diag(np.broadcast_to(noise, n))
    difference = np.eye(n)[seen[1:]] - np.eye(n)[seen[0]]
    cov, differences = difference @ joint @ difference.T, difference @ np.nan_to_num(values)
    return -(np.linalg.slogdet(2 * np.pi * cov)[1] + differences @ np.linalg.solve(cov, differences)) / 2


def linear_posterior(mean, covariance, steps, H, R, values):
    """Every state's mean and covariance given all the values (step, value), and their log-likelihood.

    `steps` has an (F, Q) for each move. Each state is written out in terms of the start and all the noises.
    """
    size, n = len(mean), len(values)
    spread = np.eye(n * size)
    for k, (F, _) in enumerate(steps, 1):
        spread[k * size : (k + 1) * size] += F @ spread[(k - 1) * size : k * size]
    prior_mean, prior = spread[:, :size] @ mean, spread @ block_diag(covariance, *(Q for _, Q in steps)) @ spread.T
    seen = ~np.isnan(values.ravel())
    observe, noise = np.kron(np.eye(n), H)[seen], np.kron(np.eye(n), R)[np.ix_(seen, seen)]
    joint, residual = observe @ prior @ observe.T + noise, values.ravel()[seen] - observe @ prior_mean
    gain = np.linalg.solve(joint, observe @ prior).T
    posterior = (prior - gain @ observe @ prior).reshape(n, size, n, size)
    loglik = -(np.linalg.slogdet(2 * np.pi * joint)[1] + residual @ np.linalg.solve(joint, residual)) / 2
    return (prior_mean + gain @ residual).reshape(n, size), np.einsum("kikj->kij", posterior), loglik


def integrate_noise(drift, diffusion, dt):
    """F and Q of a linear diffusion, the latter by quadrature."""
    spread = (
        quad_vec(lambda s: expm(drift * s) @ diffusion @ expm(drift * s).T, 0, dt, epsabs=0, epsrel=1e-11)[0]
        if dt
        else 0 * drift
    )
    return expm(drift * dt), spread


def enumerate_paths(start, transitions, likelihoods):
    """Each step's probabilities given all the observations, their log-likelihood, and the likeliest path."""
    steps, count = likelihoods.shape
    paths = np.array(list(itertools.product(range(count), repeat=steps)))
    weights = start[paths[:, 0]] * likelihoods[np.arange(steps), paths].prod(axis=1)
    for k, transition in enumerate(transitions):
        weights *= transition[paths[:, k], paths[:, k + 1]]
    probs = np.array([np.bincount(column, weights, count) for column in paths.T]) / weights.sum()
    return probs, np.log(weights.sum()), paths[weights.argmax()]


def grid_posterior(grid, start, kernel, likelihoods):
    """Filtered and smoothed (mean, variance) of each step, and the log-likelihood; `kernel` is (from, to)."""
    forward, backward, loglik = [], [np.ones(len(grid))], 0.0
    for likelihood in likelihoods:
        joint = (forward[-1] @ kernel if forward else start / start.sum()) * likelihood
        forward.append(joint / joint.sum())
        loglik += np.log(joint.sum())
    for likelihood in likelihoods[:0:-1]:
        backward.insert(0, kernel @ (likelihood * backward[0]))

    def moments(masses):
        masses = masses / masses.sum(axis=1, keepdims=True)
        return masses @ grid, masses @ grid**2 - (masses @ grid) ** 2

    return moments(np.array(forward)), moments(np.array(forward) * backward), loglik
