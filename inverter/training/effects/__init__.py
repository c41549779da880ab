"""Fitting the effects of known covariates and of dates, in closed form.

`fitting` is the way in. For covariates, `forms` lists the shapes that an effect could have, `covariates` chooses among
them, and `regression` and `pooling` give the weights. For dates, `patterns` finds them and `dates` sizes them. Both
first filter out what `smoothing` gives.
"""

from inverter.training.effects.fitting import fit_effects, with_effects

__all__ = ["fit_effects", "with_effects"]
