"""Files, messages and pipes as typed rows, with every bad row accounted for."""
