"""Models of any number of inputs, which `classify`, `regress` and `retrieve` share.

Nothing here knows what is predicted. Each of those tasks subclasses these models, and adds its
targets, its loss and the form of its predictions.
"""
