"""AutoGluon's default fit of one text encoder on MOSI. It prints the test's mean absolute error.

python autogluon_peer.py TABLE MODEL
"""

import sys

import pandas
from autogluon.multimodal import MultiModalPredictor

table, name = sys.argv[1:]
rows = pandas.read_csv(table)
rows["text"] = rows["text"].str.lower()
train, validation, test = (
    rows.loc[rows["mode"] == part, ["text", "label"]] for part in ("train", "valid", "test")
)
predictor = MultiModalPredictor("label", "regression", eval_metric="mae", path="autogluon")
predictor.fit(
    train, tuning_data=validation, hyperparameters={"model.hf_text.checkpoint_name": name}
)
print((predictor.predict(test) - test["label"]).abs().mean())
