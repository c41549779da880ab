"""Fitting the effects of known covariates and of dates, in closed form.

`fitting` is the way in. For covariates, `forms` lists the shapes that an effect could have, `selection` chooses among
them on folds, and `covariates` tries the result on later rows. `regression` and `pooling` give the weights. For dates,
`patterns` finds them and `dates` sizes them. Both first filter out the level and the season, which `smoothing` gives.
"""

from inverter.training.effects.fitting import fit_effects, with_effects

__all__ = ["fit_effects", "with_effects"]
