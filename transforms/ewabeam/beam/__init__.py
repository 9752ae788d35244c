"""The Beam transforms: one stateful DoFn, and the ways into it."""
