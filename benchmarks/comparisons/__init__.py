"""The jobs of `python -m benchmarks`, each against its peer."""
