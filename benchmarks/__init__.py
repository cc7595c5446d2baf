"""Speed and memory beside the peers, as ratios measured in one run. Run ``python -m benchmarks --help``."""
