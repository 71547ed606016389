"""Letting only a part of a published network learn: its top layers, or LoRA adapters."""

from torch import nn

from mmflow.encoders import freeze


def freeze_except(network: nn.Module, tuned: list[nn.Module]) -> None:
    """Freeze all of a network but some of its layers, and switch the rest's dropout off.

    That includes what is listed after those layers, since lower ones can use it too, as they do
    MPNet's position biases.
    """
    if network in tuned:
        return
    if not any(module in tuned for module in network.modules()):
        freeze(network)
        return
    for parameter in network.parameters(recurse=False):  # such as a class token
        parameter.requires_grad = False
    for part in network.children():
        freeze_except(part, tuned)


def add_lora(network: nn.Module, layers: list[nn.Module], rank: int) -> None:
    """Freeze a network, and add an adapter (Hu et al., 2021) to each matrix of its layers."""
    import peft

    in_layers = {module for layer in layers for module in layer.modules()}
    targets = [
        name
        for name, module in network.named_modules()
        if module in in_layers and _takes_an_adapter(module)
    ]
    settings = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=targets)
    peft.inject_adapter_in_model(settings, network)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):  # whose statistics would go on moving
            freeze(module)


def _takes_an_adapter(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) or (isinstance(module, nn.Conv2d) and module.groups == 1)
