"""The classifier that CLIP or SigLIP makes of a list of class names."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from auditor.models.pytorch.network import Built
from auditor.models.readout import Readout, UnitLength
from auditor.models.settings import Settings
from auditor.models.tokenising import PADDING, load_tokenising

TEMPLATE = "This is a photo of {}."  # that of transformers' pipeline


@torch.no_grad()
def with_zero_shot_head(built: Built, class_names: Sequence[str], settings: Settings) -> Built:
    model: Any = built.module.eval()
    length = model.config.text_config.max_position_embeddings
    tokenising = load_tokenising(settings, length)
    is_siglip = hasattr(model, "logit_bias")

    def embedding(name: str) -> Tensor:
        ids = tokenising(TEMPLATE.format(name)).long()
        # SigLIP was trained on rows that are filled up to their full length, and reads their last place.
        ids = (
            ids.where(ids != PADDING, _padding_id(tokenising.tokenizer, settings)) if is_siglip else ids[ids != PADDING]
        )
        return F.normalize(model.get_text_features(input_ids=ids[None]).pooler_output[0], dim=0)

    weight = torch.stack([embedding(name) for name in class_names]) * model.logit_scale.exp()
    head = nn.Linear(weight.shape[1], len(weight))
    head.weight.copy_(weight)
    head.bias.fill_(float(model.logit_bias) if is_siglip else 0.0)
    return replace(
        built,
        hints=replace(built.hints, task="single-label", class_names=tuple(class_names)),
        readout=Readout(None, UnitLength(), head, has_head=True),
        notes=(*built.notes, f"The classes were made by the text tower, from {TEMPLATE.format('NAME')!r}"),
    )


def _padding_id(tokenizer: Any, settings: Settings) -> int:
    token = settings.read("tokenizer_config.json").get("pad_token") or "</s>"
    return int(tokenizer.token_to_id(token["content"] if isinstance(token, dict) else token))
