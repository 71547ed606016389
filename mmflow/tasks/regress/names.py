"""The task's models, by the names that params.yaml gives them."""

MODELS = {
    "fusion": "mmflow.tasks.regress.networks:Fusion",
    "knn": "mmflow.tasks.regress.knn:Knn",
    "linear": "mmflow.tasks.regress.linear:Linear",
    "mean": "mmflow.tasks.regress.baseline:TrainingMean",
    "mlp": "mmflow.tasks.regress.networks:Mlp",
    "stacking": "mmflow.tasks.regress.stacking:Stacking",
}
