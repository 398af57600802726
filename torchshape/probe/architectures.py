"""Where a model keeps its layers."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import nn

# A transformers module that takes one of these starts from the data, and not from another module's rows.
_DATA_ARGUMENTS = {"input_ids", "pixel_values", "pixel_values_videos", "input_values", "input_features"}
# Families, by ``config.model_type``, whose ``hidden_states`` are not just what their blocks return.
_REPORTING = {
    *("falcon_mamba", "mamba", "mamba2", "rwkv", "xlstm"),  # which leave the embedding out
    *("mega", "sam3_lite_text_text_model", "squeezebert", "xlnet"),
}
# Families whose ``hidden_states`` are one for each stage, without the embedding.
_STAGES_ONLY = {"cvt", "glpn", "poolformer", "pvt_v2", "segformer"}
# Families that add padding of their own on the right, up to a multiple of their window.
_PADDING = {"big_bird", "bigbird_pegasus", "led", "longformer", "pegasus_x", "reformer"}
# Families whose blocks work on (tokens, batch, features).
_TIME_FIRST = {"xlnet", "fsmt"}


@dataclass(frozen=True)
class Backbone:
    """A stack of ``blocks``. Its ``entries`` are the modules whose call runs it, such as itself and PEFT's stand-in.

    The stacks of the ESM packages end in ``norm``, and are time first unless they have a ``token_table``, which is
    the module that takes their tokens. A protein model has no blocks: its call returns the rows of the layers that
    are ``offered``. A model whose blocks do not tell its layers is asked for them, and has ``reported`` of them.
    """

    module: nn.Module
    blocks: list[nn.Module]
    entries: list[nn.Module]
    norm: nn.Module | None = None
    offered: tuple[int | str, ...] = ()
    token_table: nn.Module | None = None
    reported: int = 0

    @property
    def config(self) -> Any:
        return None if self.offered else getattr(self.module, "config", None)

    @property
    def depth(self) -> int:
        """The number of the last layer."""
        return self.reported - 1 if self.reported else len(self.blocks)

    @property
    def layers(self) -> list[int | str]:
        return list(self.offered or range(self.depth + 1))

    @property
    def pads(self) -> bool:
        return family(self.module) in _PADDING

    def is_time_first(self, module: nn.Module) -> bool:
        if self.norm is not None and self.token_table is None:
            return any(module in part.modules() for part in (*self.blocks, self.norm))
        return family(self.module) in _TIME_FIRST and any(module in block.modules() for block in self.blocks)


def family(module: object) -> str:
    """The ``model_type`` of a transformers module, and otherwise the empty string."""
    return getattr(vars(module).get("config"), "model_type", "")


def parameter_names(module: nn.Module) -> list[str]:
    return list(inspect.signature(module.forward).parameters)


def is_fair_esm(module: object) -> bool:
    """ESM-2, ESM-1b or ESM-1v. The MSA Transformer has another layout."""
    parts = ("layers", "emb_layer_norm_after", "cls_idx", "eos_idx", "padding_idx")
    return all(hasattr(module, part) for part in parts) and not hasattr(module, "msa_position_embedding")


def esmc_token_table(module: nn.Module) -> nn.Module | None:
    """The embedding of the residues, if this is ESM-C or ESM3 of EvolutionaryScale's package."""
    children = dict(module.named_children())
    stack = children.get("transformer")
    if not (type(stack).__module__.startswith("esm.") and hasattr(stack, "blocks") and hasattr(stack, "norm")):
        return None
    return children.get("embed", getattr(children.get("encoder"), "sequence_embed", None))


def is_pretrained(module: nn.Module) -> bool:
    """A transformers model, or a tower of one, such as CLIP's for images."""
    if hasattr(type(module), "base_model_prefix"):
        return True
    if not (family(module) and type(module).__module__.startswith("transformers")):
        return False
    return any(isinstance(part, nn.ModuleList) for part in module.modules()) and takes_data(module)


def takes_data(module: nn.Module) -> bool:
    return not _DATA_ARGUMENTS.isdisjoint(parameter_names(module))


def unwrap(model: nn.Module) -> nn.Module:
    """The module inside ``torch.compile`` and ``DistributedDataParallel``."""
    if isinstance(model, nn.DataParallel):
        raise TypeError("a probe cannot follow nn.DataParallel's replicas; use DistributedDataParallel")
    if isinstance(model, nn.parallel.DistributedDataParallel):
        return unwrap(model.module)
    inner = dict(model.named_children()).get("_orig_mod")
    return model if inner is None else unwrap(inner)


def _stated_depth(config: Any) -> int | None:
    """How many blocks a config has, or else how many stages."""
    for name in ("num_hidden_layers", "depths", "depth", "hidden_sizes"):
        if (value := getattr(config, name, None)) is not None:
            return value if isinstance(value, int) else len(value)
    return None


def _own_parts(module: nn.Module) -> Iterator[nn.Module]:
    """The lists and the models inside a module, without what is inside those."""
    for child in module.children():
        if isinstance(child, nn.ModuleList) or is_pretrained(child):
            yield child
        else:
            yield from _own_parts(child)


def _blocks_tell_layers(module: nn.Module, owner: nn.Module, lists: list[nn.ModuleList]) -> bool:
    """Whether the ``hidden_states`` are what passes between the blocks of one of the module's ``lists``."""
    if not lists or family(owner) in _REPORTING | _STAGES_ONLY:  # ALBERT's blocks, for one, share their weights
        return False
    # XLM, for one, keeps each block's attention in one list and the rest of it in another.
    is_split = any(sum(part in lists for part in parent.children()) > 1 for parent in module.modules())
    ends_in_decoder = {"encoder", "decoder"} <= dict(owner.named_children()).keys()
    return hasattr(module.config, "num_hidden_layers") and not is_split and not ends_in_decoder


def _pretrained_stacks(module: nn.Module, owner: nn.Module) -> list[Backbone]:
    """The stacks in a transformers model. ``owner`` is the model that gives the last layer of its own blocks."""
    depth = _stated_depth(getattr(module, "config", None))
    parts = list(_own_parts(module))
    lists = [part for part in parts if isinstance(part, nn.ModuleList) and len(part) == depth]
    # Lists of convolutions or of norms may be as long by chance.
    lists = [part for part in lists if any(isinstance(inner, nn.Linear) for inner in part.modules())] or lists
    models = [part for part in parts if not isinstance(part, nn.ModuleList)]
    found = []
    if depth and (lists or (takes_data(owner) and not models)):
        count = depth + (family(owner) not in _STAGES_ONLY)
        reported = 0 if _blocks_tell_layers(module, owner, lists) else count
        found.append(Backbone(owner, list(lists[0]) if lists else [], [owner], reported=reported))
    for inner in models:
        # DINOv2's encoder, for one, takes rows, and leaves the tokens and the final norm to the model around it.
        is_piece = len(models) == 1 and not lists and not takes_data(inner) and takes_data(owner)
        found += _stacks(inner, owner if is_piece else inner)
    return found


def _stacks(module: Any, owner: nn.Module) -> list[Backbone]:
    if hasattr(type(module), "needs_backbone") and hasattr(module, "widths"):
        return [Backbone(module, [], [module], offered=tuple(module.widths))]
    if is_fair_esm(module) and "layers" in dict(module.named_children()):
        return [Backbone(module, list(module.layers), [module], module.emb_layer_norm_after)]
    if (table := esmc_token_table(module)) is not None:
        stack = (
            module.transformer
        )  # an entry too, since ``logits`` may call the model's ``forward``, and skip its hooks
        return [Backbone(module, list(stack.blocks), [module, stack], stack.norm, token_table=table)]
    if is_pretrained(module) and (found := _pretrained_stacks(module, owner)):
        return found
    return [backbone for child in module.children() for backbone in _stacks(child, child)]


def _language_models(model: nn.Module) -> Iterator[nn.Module]:
    """Those that are fed by towers for images or sound."""
    for part in model.modules():
        children = dict(part.named_children())
        name = "text_model" if "connector" in children else "language_model"
        if name in children:
            yield children[name]


def find_backbones(model: nn.Module) -> list[Backbone]:
    """Each protein model, ESM model and stack of a transformers model in ``model``, the main one first.

    That is the encoder of an encoder-decoder, and the language model of one that also takes images or sound.
    """
    found = _stacks(model, model)
    written = {part for writer in _language_models(model) for part in writer.modules()}
    found.sort(key=lambda backbone: backbone.module not in written)
    # PEFT's tuners may call ``forward`` on the model that they hold, which skips its hooks.
    tuners = [part for part in model.modules() if hasattr(type(part), "inject_adapter")]
    for backbone in found:
        backbone.entries.extend(tuner for tuner in tuners if tuner.model is backbone.module)
    return found


def find_backbone(model: nn.Module) -> Backbone | None:
    return next(iter(find_backbones(model)), None)


def rival_stack(model: nn.Module, backbones: list[Backbone]) -> str | None:
    """The name of a second stack, if numbered layers could as well mean that one's, as in CLIP."""
    names = {module: name for name, module in model.named_modules()}
    main, *others = (names[backbone.module] for backbone in backbones)
    if any(backbones[0].module in writer.modules() for writer in _language_models(model)):
        return None
    return next((name for name in others if "decoder" not in name and not name.startswith(main)), None)
