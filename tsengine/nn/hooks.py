"""Where torch keeps the hooks that run around a module's call."""

from typing import Any

from torch import nn

from tsengine.backends.torch_private import GLOBAL_HOOKS, HOOK_TABLES


def hooks_of(module: nn.Module) -> list[dict[int, Any]]:
    """The module's own tables, in which later hooks will show too."""
    return [getattr(module, table) for table in HOOK_TABLES]


def forward_hooks(module: nn.Module) -> dict[str, list[Any]]:
    """The hooks that can change a result, by the name of what they are on."""
    tables = {"all modules": GLOBAL_HOOKS}
    tables |= {name: hooks_of(part) for name, part in module.named_modules(prefix="self")}
    return {name: [*pre.values(), *post.values()] for name, (pre, post, *_) in tables.items()}


def overrides_call(module: nn.Module) -> bool:
    return type(module).__call__ is not nn.Module.__call__


def is_customised(module: nn.Module) -> bool:
    """Calling it does more than run its class's `forward`."""
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or "forward" in module.__dict__
    )
