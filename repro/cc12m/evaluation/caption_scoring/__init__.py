"""The steps of `cc12m.evaluation.scoring`."""
