"""Curates one pool with many variants of the presets, for `cc12m ablate`."""
