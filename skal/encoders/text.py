"""TextEncoder: texts as the features of a sentence-transformers model."""

import os
from typing import Any

import torch

from skal.data import Rows
from skal.encoders.base import PretrainedEncoder, is_missing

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

    def __init__(
        self,
        model: str | os.PathLike[str] = "sentence-transformers/all-MiniLM-L6-v2",
        *,
        cache_dir: str | os.PathLike[str] | None = None,
        device: str | torch.device = "auto",
        verbose: bool = True,
    ) -> None:
        self.model = model
        self.cache_dir = cache_dir
        self.device = device
        self.verbose = verbose

    def _load_module(self) -> tuple[torch.nn.Module, Any]:
        from sentence_transformers import SentenceTransformer  # takes seconds

        return SentenceTransformer(str(self.model), device="cpu"), "text"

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
        return module.encode(
            items, batch_size=size, convert_to_tensor=True, show_progress_bar=False
        )
