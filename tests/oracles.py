"""Answers by conditioning one dense joint Gaussian, with no recursion and none of the engine's matrices."""

import numpy as np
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
