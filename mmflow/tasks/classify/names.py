"""The task's models, by the names that params.yaml gives them."""

MODELS = {
    "coordinated": "mmflow.tasks.classify.coordinated:Coordinated",
    "fusion": "mmflow.tasks.classify.networks:Fusion",
    "knn": "mmflow.tasks.classify.knn:Knn",
    "linear": "mmflow.tasks.classify.linear:Linear",
    "mlp": "mmflow.tasks.classify.networks:Mlp",
    "most_frequent": "mmflow.tasks.classify.baseline:MostFrequent",
    "stacking": "mmflow.tasks.classify.stacking:Stacking",
    "zero_shot": "mmflow.tasks.classify.zero_shot:ZeroShot",
}
