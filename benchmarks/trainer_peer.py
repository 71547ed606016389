"""Tuning an encoder's top layers on mmflow's folds of MOSI, with the Hugging Face Trainer.

python trainer_peer.py TABLE SPLITS MODEL LAYERS SETTINGS

It has the same pooling, head, loss and rates as mmflow's `mlp`, keeps each fold's best epoch, and
prints the mean absolute error of all folds' tests.
"""

import copy
import csv
import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import nn

table, splits, name, layers, settings = sys.argv[1:]
settings = json.loads(settings)
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
with open(table) as file:
    examples = {
        row["id"]: {**tokenizer(row["text"].lower()), "labels": float(row["label"])}
        for row in csv.DictReader(file)
    }
parts = list(map(json.loads, Path(splits).read_text().splitlines()))
published = transformers.AutoModel.from_pretrained(name)


class Regressor(nn.Module):
    def __init__(self, labels: list[float]) -> None:
        super().__init__()
        self.encoder = copy.deepcopy(published).requires_grad_(False)
        self.encoder.encoder.layer[-int(layers) :].requires_grad_(True)
        first = nn.Linear(published.config.hidden_size, 128)
        self.head = nn.Sequential(
            first, nn.LayerNorm(128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 1)
        )
        self.mean, self.scale = float(np.mean(labels)), float(np.std(labels))

    def forward(self, input_ids, attention_mask, labels):
        states = self.encoder(input_ids, attention_mask).last_hidden_state
        pooled = (states * attention_mask[..., None]).sum(dim=1) / attention_mask.sum(1, True)
        values = self.head(pooled)[:, 0].float() * self.scale + self.mean
        return {"loss": (values - labels).abs().mean() / self.scale, "values": values}


def errors_of(fold: int) -> np.ndarray:
    held = {line["id"]: line["part"] for line in parts if line["fold"] == fold}
    train, validation, test = (
        [example for key, example in examples.items() if held.get(key, "train") == part]
        for part in ("train", "validation", "test")
    )
    # Evaluation pads least in this order.
    validation, test = (
        sorted(own, key=lambda e: len(e["input_ids"])) for own in (validation, test)
    )
    model = Regressor([example["labels"] for example in train])
    tuned = [parameter for parameter in model.encoder.parameters() if parameter.requires_grad]
    groups = [{"params": tuned, "lr": settings["backbone_lr"]}, {"params": model.head.parameters()}]
    optimizer = torch.optim.AdamW(groups, 1e-3, (0.9, 0.98), weight_decay=0.05, fused=True)
    arguments = transformers.TrainingArguments(
        f"trainer-{fold}",
        num_train_epochs=settings["epochs"],
        per_device_train_batch_size=32,
        per_device_eval_batch_size=32,
        warmup_steps=0.08,
        max_grad_norm=5,
        train_sampling_strategy="group_by_length",
        # Without the hardware for it, bfloat16 is many times slower, and mmflow does not use it.
        bf16=bool(torch.cpu.get_capabilities().get("avx512_bf16")),
        use_cpu=True,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_only_model=True,
        load_best_model_at_end=True,
        disable_tqdm=True,
        report_to=[],
    )
    collator = transformers.DataCollatorWithPadding(tokenizer)
    trainer = transformers.Trainer(
        model, arguments, collator, train, validation, optimizers=(optimizer, None)
    )
    trainer.train()
    tested = trainer.predict(test)
    return np.abs(tested.predictions - tested.label_ids)


print(np.concatenate([errors_of(fold) for fold in range(5)]).mean())
