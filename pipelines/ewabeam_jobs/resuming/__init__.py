"""The commit loop that `etl` and `stream` share, and the hand-over from `batch`."""
