"""Alerts and silence: rules over folded rows, and the events that they give. No Beam here."""
