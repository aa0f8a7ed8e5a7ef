"""The leaderboard: detectors over tasks, backbones and seeds, from cached maps."""
