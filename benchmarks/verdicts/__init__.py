"""Climbs on simulated worlds whose true score is known. See docs/verdict-benchmark.md."""
