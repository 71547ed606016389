"""Byte-pair encoding (Sennrich et al., 2016) within words, by SentencePiece."""

import base64
import functools
import io
from collections import Counter
from collections.abc import Callable


def train_pieces(words: Counter[str], size: int) -> tuple[str, list[str]]:
    """Merge the commonest neighbours, until there are `size` pieces or no pair is left.

    Every character stays a piece of its own, even if that takes more.

    Returns:
        The model as text, for `splitter`, and its pieces.
    """
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sorted(words.elements())),
        model_writer=model,
        model_type="bpe",
        vocab_size=max(size, len(set("".join(words)))) + 1,  # with the mark of an unknown piece
        hard_vocab_limit=False,
        character_coverage=1,
        required_chars="".join(sorted(set("".join(words)))),
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        max_sentence_length=1 << 16,
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = [processor.id_to_piece(number) for number in range(1, processor.get_piece_size())]
    return base64.b64encode(model.getvalue()).decode(), pieces


def splitter(model: str) -> Callable[[str], list[str]]:
    """Return a function that splits a word into the pieces of a model from `train_pieces`."""
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(model))
    return functools.partial(processor.encode, out_type=str)
