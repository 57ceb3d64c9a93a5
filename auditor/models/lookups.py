"""The gradient at a text model's word embeddings, whatever the model's format."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from auditor.models.lineage import embedding_table

_TABLE_AND_IDS = {"embedding": (1, 0), "index_select": (0, 2)}  # among each function's arguments


@dataclass(frozen=True)
class _Lookup:
    table: Tensor
    ids: Tensor
    rows: Tensor


class Lookups(TorchFunctionMode):
    """Makes what is read from an embedding table inside it differentiable, even if the table holds integers."""

    def __init__(self, tokens: int) -> None:
        super().__init__()
        self._tokens, self._seen = tokens, list[_Lookup]()

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, places = function(*args, **kwargs or {}), _TABLE_AND_IDS.get(function.__name__)
        if not places or len(args) <= max(places):
            return result
        table, ids = (args[place] for place in places)
        if embedding_table([table], self._tokens) is None or result.shape != (*ids.shape, table.shape[1]):
            return result
        self._seen.append(_Lookup(table, ids, (result if result.is_floating_point() else result.float()).detach()))
        return self._seen[-1].rows.requires_grad_().clone()  # some models add to it in place

    def slope(self, reward: Tensor, replaced: Tensor) -> Tensor | None:
        """The mean direction of the gradient at the embeddings of the `replaced` tokens, if they have one."""
        table = embedding_table((each.table for each in self._seen), self._tokens)
        if table is None or not reward.requires_grad:
            return None
        seen = [each for each in self._seen if each.table.shape == table.shape]
        gradients = torch.autograd.grad(reward, [each.rows for each in seen], materialize_grads=True)
        slopes = [g[torch.isin(each.ids, replaced.to(g.device))] for each, g in zip(seen, gradients, strict=True)]
        return F.normalize(torch.cat(slopes).float().nan_to_num(0, 0, 0), dim=1).mean(0).cpu()
