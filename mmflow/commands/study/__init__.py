"""`mmflow init --target`: from a table to the params.yaml of a study of its inputs.

tables.py      finds the table, and the files beside it that describe the same rows
columns.py     tells what each column holds
giveaways.py   finds the columns that give the target away
design.py      chooses the task, the inputs and the split
params.py      writes those choices as settings, with pretrained encoders
"""
