"""The modules that make a layer's rows random, or dependent on the batch, in train mode."""

from torch import nn

from .calls import TORCH_LAYERS

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def _drops(module: nn.Module) -> bool:
    """Many modules hold only a rate, and call the function."""
    rates = [value for name, value in vars(module).items() if "drop" in name and isinstance(value, float)]
    if "Dropout" in type(module).__name__:
        rates.append(getattr(module, "p", 0.0))
    if isinstance(module, nn.RNNBase) and module.num_layers == 1:  # it drops between its layers only
        return False
    return any(isinstance(rate, float) and rate > 0 for rate in rates)


def train_mode_effect(module: nn.Module) -> str:
    """What the module does in train mode only, or the empty string."""
    if any(map(_drops, module.modules() if isinstance(module, TORCH_LAYERS) else [module])):
        return "dropout adds noise to the rows"
    if isinstance(module, _BATCH_NORMS) and module.track_running_stats:
        return "batch normalization makes each row depend on its batch"
    return ""
