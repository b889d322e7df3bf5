"""What the benchmarks share: data, timing, processes and peers."""
