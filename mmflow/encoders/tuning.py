"""Letting only a part of a published network learn: its top layers, or LoRA adapters."""

from torch import nn

from mmflow.encoders import freeze


def freeze_below(network: nn.Module, first_tuned: nn.Module) -> None:
    """Freeze all that comes before one of a network's layers, and switch its dropout off."""
    for module in network.modules():
        if module is first_tuned:
            return
        if any(inner is first_tuned for inner in module.modules()):
            for parameter in module.parameters(recurse=False):  # such as a class token
                parameter.requires_grad = False
        else:
            freeze(module)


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
