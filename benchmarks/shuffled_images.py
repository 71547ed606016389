"""Each model's test accuracy with its own images, and with images shuffled between questions.

python benchmarks/shuffled_images.py PROJECT EXPERIMENT
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

import mmflow
from mmflow.core.files import read_json, read_jsonl
from mmflow.data.shards import Dataset
from mmflow.tasks.vqa.answers import rightness

project, experiment = Path(sys.argv[1]), sys.argv[2]
results = project / "results" / experiment
summary = read_json(results / "summary.json")
data = Dataset.open(project / "data/shards" / summary["dataset"])
tested = {row["id"] for row in read_jsonl(results / "splits.jsonl") if row["part"] == "test"}
rows = np.flatnonzero([name in tested for name in data.values("id")])
rows = rows[data.rows_in("images")[rows] >= 0]
images = np.array(data.values("image_id"))
images[rows] = np.random.default_rng(0).permutation(images[rows])
place = data.table.column_names.index("image_id")
table = data.table.set_column(place, "image_id", pa.array(images, pa.large_string()))
shuffled = Dataset(table.to_batches(), data.manifest, data.sides)
for label, entry in summary["models"].items():
    if not entry["is_part"]:
        answers = [
            prediction["answer"]
            for prediction in mmflow.load(results / label).model.predict(shuffled, rows)
        ]
        accuracy = rightness(data, rows, answers).mean()
        print(f"{label}: {entry['scores']['accuracy']:.1%}, shuffled {accuracy:.1%}")
