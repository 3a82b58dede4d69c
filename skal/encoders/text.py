"""TextEncoder: texts as the features of a sentence-transformers model."""

import math
import os
import pickle
import tempfile
from numbers import Integral
from pathlib import Path
from typing import Any

import torch

from skal._sklearn import Interval, InvalidParameterError
from skal.data import Rows
from skal.encoders.base import PretrainedEncoder, is_missing
from skal.nets.runtime import within_memory

_BLOCK_TEXTS = 512
#: A batch is padded to its longest text, which on a CPU costs more than a large one saves.
_CPU_BATCH, _GPU_BATCH = 32, 128


class TextEncoder(PretrainedEncoder):
    """Encode texts with a pretrained sentence-transformers model.

    X is a list, Series, array or one-column frame of strings. A missing or blank text
    gives a row of zeros, and a text longer than the model reads is cut short. Results are
    cached by content and model. Read more in ``docs/encoders.md``.

    Parameters
    ----------
    model : str or path, default="sentence-transformers/all-MiniLM-L6-v2"
        A Hugging Face name, which is downloaded on first use, or a folder. The default is
        for English.
    prompt : str, default=None
        Goes before every text, such as "query: " for the E5 models. None is the model's
        default prompt if it has one, and "" is no prompt.
    max_length : int, default=None
        The most tokens that are read of a text, with its prompt. None is the model's own
        limit: 256 for the default.
    trust_remote_code : bool, default=False
        Whether to run Python code that comes with the model. Read that code first.
    cache_dir : str or path, default=None
        A folder that keeps the results for other processes and later days. None keeps
        only the most recent ones, in memory.
    device : str, default="auto"
        A torch device; "auto" is a CUDA GPU if there is one.
    verbose : bool, default=True
        Whether work of over two seconds shows a progress bar.

    See Also
    --------
    ImageEncoder : The same for images.
    sklearn.feature_extraction.text.TfidfVectorizer : Needs no download, but more labels.

    Examples
    --------
    >>> from skal.encoders import TextEncoder
    >>> TextEncoder().transform(["My card has not arrived.", None]).shape  # doctest: +SKIP
    (2, 384)
    """

    _parameter_constraints = {
        **PretrainedEncoder._parameter_constraints,
        "prompt": [str, None],
        "max_length": [Interval(Integral, 1, None, closed="left"), None],
        "trust_remote_code": ["boolean"],
    }
    # For pickles that lack these parameters.
    prompt: str | None = None
    max_length: int | None = None
    trust_remote_code = False

    def __init__(
        self,
        model: str | os.PathLike[str] = "sentence-transformers/all-MiniLM-L6-v2",
        *,
        prompt: str | None = None,
        max_length: int | None = None,
        trust_remote_code: bool = False,
        cache_dir: str | os.PathLike[str] | None = None,
        device: str | torch.device = "auto",
        verbose: bool = True,
    ) -> None:
        self.model = model
        self.prompt = prompt
        self.max_length = max_length
        self.trust_remote_code = trust_remote_code
        self.cache_dir = cache_dir
        self.device = device
        self.verbose = verbose

    def _load_module(self) -> tuple[torch.nn.Module, Any]:
        from sentence_transformers import SentenceTransformer  # takes seconds

        module = SentenceTransformer(
            str(self.model), device="cpu", trust_remote_code=bool(self.trust_remote_code)
        )
        if self.max_length is not None:
            self._set_length(module, int(self.max_length))
        return module, "text"

    def _set_length(self, module: Any, length: int) -> None:
        if not (bodies := _transformers_in(module)):
            raise InvalidParameterError(
                f"The model {self.model} is no transformer, so it takes no max_length."
            )
        default = module.prompts.get(module.default_prompt_name, "")
        prompt = default if self.prompt is None else self.prompt
        least = len(module.tokenizer(prompt)["input_ids"]) + 1
        most = min(map(_count_positions, bodies))
        if not least <= length <= most:
            raise InvalidParameterError(
                f"The model {self.model} takes a max_length from {least}, which leaves one "
                f"token for the text, to {most}; got {length}."
            )
        module.max_seq_length = length

    def _describe(self, module: Any) -> list[Any]:
        # The name of a class that came with the model holds the version of its code.
        bodies = [(type(b), b.config.to_json_string()) for b in _transformers_in(module)]
        return [
            repr(module),  # its stages with their settings, such as the pooling
            bodies,
            module.prompts.get(module.default_prompt_name),
            module.max_seq_length,
            module.truncate_dim,
            _describe_tokenizer(module.tokenizer),
        ]

    def _blocks(self, column: Rows) -> list[list[int]]:
        # Texts of like length need little padding.
        rows = sorted(
            range(len(column)), key=lambda row: len(self._read(column[row]) or "")
        )
        return [rows[i : i + _BLOCK_TEXTS] for i in range(0, len(rows), _BLOCK_TEXTS)]

    def _read(self, cell: Any) -> str | None:
        if is_missing(cell):
            return None
        if not isinstance(cell, str):
            raise TypeError(
                f"TextEncoder takes one column of strings; got the {type(cell).__name__} "
                f"{cell!r:.40}."
            )
        return cell.encode(errors="replace").decode()  # no tokenizer takes half an emoji

    def _content(self, item: str) -> bytes:
        return item.encode()

    def _forward(self, module: Any, items: list[str]) -> torch.Tensor:
        size = _CPU_BATCH if module.device.type == "cpu" else _GPU_BATCH

        def embed(rows: torch.Tensor) -> torch.Tensor:
            return module.encode(
                [items[row] for row in rows.tolist()],
                prompt=self.prompt,
                batch_size=size,
                convert_to_tensor=True,
                show_progress_bar=False,
            )

        return torch.cat(within_memory(embed, torch.arange(len(items))))


def _transformers_in(module: torch.nn.Module) -> list[Any]:
    from transformers import PreTrainedModel

    return [part for part in module.modules() if isinstance(part, PreTrainedModel)]


def _count_positions(body: Any) -> float:
    """Return how many tokens fit. RoBERTa and its kin count on from the padding's index."""
    table = getattr(getattr(body, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    n_positions = getattr(body.config, "max_position_embeddings", math.inf)
    return n_positions if padding is None else n_positions - padding - 1


def _describe_tokenizer(tokenizer: Any) -> Any:
    if not hasattr(tokenizer, "save_pretrained"):  # that of static word vectors
        return pickle.dumps(tokenizer)
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        return [p.read_bytes() for p in sorted(Path(folder).rglob("*")) if p.is_file()]
