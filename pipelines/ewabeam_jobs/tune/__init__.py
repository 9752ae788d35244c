"""Finding the decay whose average predicts the next reading best."""
