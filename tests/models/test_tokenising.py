"""Texts and pairs are encoded as the model's own tokenizer encodes them."""

import functools
import tempfile
from pathlib import Path

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers.processors import TemplateProcessing

from auditor.models.tokenising import PADDING, load_tokenising
from tests.models.building import WORDS, tokenizer

TEMPLATES = {
    "BERT": ("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1"),
    "RoBERTa": ("[CLS] $A [SEP]", "[CLS] $A [SEP] [SEP] $B [SEP]"),
    "XLNet": ("$A [SEP] [CLS]:2", "$A [SEP] $B:1 [SEP]:1 [CLS]:2"),
}
_TEXTS = st.lists(st.sampled_from([*WORDS[5:], "zebra"]), min_size=1, max_size=12).map(" ".join)


@functools.cache
def both(family, side):
    backend = tokenizer().backend_tokenizer
    backend.post_processor = TemplateProcessing(*TEMPLATES[family], [("[CLS]", 2), ("[SEP]", 3)])
    names = ["input_ids", "token_type_ids", "attention_mask"]
    library = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_max_length=10, truncation_side=side, model_input_names=names
    )
    with tempfile.TemporaryDirectory() as folder:
        library.save_pretrained(folder)
        return library, load_tokenising(Path(folder))


@pytest.mark.parametrize("family", TEMPLATES)
@given(st.sampled_from(["left", "right"]), _TEXTS | st.tuples(_TEXTS, _TEXTS))
def test_ids_and_token_types(family, side, text):
    library, tokenising = both(family, side)
    expected, row = library([text], truncation=True, return_tensors="pt"), tokenising(text).long()[None]
    types = tokenising.segments.type_ids(row) if tokenising.segments else row * 0
    assert row[row != PADDING].equal(expected.input_ids[0])
    assert types[row != PADDING].equal(expected.token_type_ids[0])


def test_the_end_of_a_very_long_text_is_kept_if_the_start_is_cut():
    library, tokenising = both("BERT", "left")
    text = "cat " * 1000 + "a dog"
    assert tokenising(text).tolist() == library(text, truncation=True).input_ids
