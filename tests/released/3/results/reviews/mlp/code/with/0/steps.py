from torch import nn

from mmflow.encoders import Encoder


class Steps(Encoder):
    def __init__(self, config, shape):
        super().__init__(config, shape)
        self.width, self.layer = 4, nn.Linear(shape.size, 4)

    def forward(self, values, lengths=None):
        return self.layer(values).tanh()
