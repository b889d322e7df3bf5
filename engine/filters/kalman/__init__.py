"""Gaussian filters, with a target in each lane: Kalman's, the EKF, the UKF and the IMM."""
