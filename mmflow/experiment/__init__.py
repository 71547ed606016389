"""One experiment, from its settings to its results.

splitting   divides the dataset into folds
schedule    lists the fits, and names each after all that it depends on
reuse       finds those that earlier runs have done, and says why the others are needed
running     runs the rest
scoring     turns their predictions into scores
results     writes results/EXPERIMENT
"""
