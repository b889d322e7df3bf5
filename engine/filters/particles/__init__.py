"""The particle filter, with a particle in each lane."""
