"""Models as ONNX files, which take one raw example and include its features.

inputs    from each raw input to its features, in torch
graph     from those features to the outputs of a classifier or a regressor
file      writing the file, and checking it against the model
"""
