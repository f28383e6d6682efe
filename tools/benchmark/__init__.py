"""Benchmarks spilljoin against its peers on large files. Run it with tools/bench."""
