from mmflow.data.features import VectorFeature


class Ends(VectorFeature):
    def compute(self, example):
        return [len(example.text), example.text.count("!")]
