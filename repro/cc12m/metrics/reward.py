"""CIDEr-D on token ids, as the reward for self-critical training (Rennie et al., 2017)."""

import sys
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cc12m.errors import UserError
from cc12m.metrics import _scorer
from cc12m.metrics.captions import count_available_cores
from cc12m.metrics.frequencies import DocumentFrequencies, resolve_frequencies
from cc12m.metrics.scorer import CIDER_SIGMA
from cc12m.metrics.scores import POINTS_SCALE, FloatArray
from cc12m.metrics.token_ids import SpecialTokenPolicy, TokenIdReferences, to_integer_array

if TYPE_CHECKING:
    import torch


class CiderReward:
    """Scores sampled token ids against the training references, which it preprocesses once.

    Each reference and sample ends at its first `end` token, so padding after it is ignored. If all
    references, or all samples of a batch, begin with `end`, as GPT-2's do, that token is a start
    token and is removed. An instance is thread-safe and picklable.

    Args:
        references: For each training image, the token ids of its references: a padded
            `[references, length]` array, or lists of any lengths.
        end: The id of the end token. In self-critical.pytorch it is 0.
        keep_end: Whether the end token counts as a word, as in self-critical.pytorch. If True, the
            references should end with it. If False, a model is rewarded for unfinished captions
            that end in, for example, "with a".
        start: The id of a start token that differs from `end`. It is removed from each reference
            and sample that begins with it.
        frequencies: From `DocumentFrequencies.count_ids`. By default, counted on `references`.

    Raises:
        UserError: If `references` is invalid, or `frequencies` was counted on words or with
            another `end` or `keep_end`.
    """

    def __init__(
        self,
        references: TokenIdReferences,
        *,
        end: int,
        keep_end: bool = True,
        start: int | None = None,
        frequencies: DocumentFrequencies | None = None,
    ) -> None:
        self._token_policy = SpecialTokenPolicy(end, keep_end, start)
        self._references, self._reference_counts = self._token_policy.flatten_references(references)
        self._frequencies = frequencies
        self._cider = self._build_cider()

    @overload
    def __call__(self, images: ArrayLike, samples: "torch.Tensor") -> "torch.Tensor": ...
    @overload
    def __call__(self, images: ArrayLike, samples: ArrayLike) -> FloatArray: ...
    def __call__(self, images: ArrayLike, samples: ArrayLike) -> Any:
        """Compute the rewards of a batch of B images. The arguments may be tensors on any device.

        Args:
            images: `[B]`, the index in `references` of each image in the batch.
            samples: Token ids: `[B, K, T]` for K samples of each image, or `[B * K, T]` with each
                image's samples in consecutive rows, as transformers' `generate` returns them.
                A greedy baseline, `[B, T]`, is the case K = 1.

        Returns:
            CIDEr-D in points, with shape `samples.shape[:-1]`. If `samples` is a tensor, so is the
            result: float32, on the same device.

        Raises:
            UserError: If a shape or a dtype is wrong, or an index is out of range.
        """
        image_indices = to_integer_array(images, "images", ["B"])
        token_ids = to_integer_array(samples, "samples", ["B", "K", "T"], ["B * K", "T"])
        self._check_indices(image_indices)
        sample_images = image_indices.repeat(_count_samples_per_image(image_indices, token_ids))
        lengths = np.full(len(sample_images), token_ids.shape[-1])
        captions = self._token_policy.prepare_captions(token_ids, lengths)
        scores = self._cider.score(captions, sample_images, count_available_cores())
        rewards = POINTS_SCALE * scores.reshape(token_ids.shape[:-1])
        return _match_array_type(rewards, samples)

    def __repr__(self) -> str:
        return f"<CiderReward of {len(self._reference_counts)} images, {self._token_policy.unit}>"

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Return `self`, which is immutable, so that copies share the preprocessed references."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_references": self._references.tolist(), "_cider": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._references = _scorer.TokenizedCaptions(
            state["_references"], tokenized=True, thread_count=1
        )
        self._cider = self._build_cider()

    def _build_cider(self) -> _scorer.NativeCider:
        prepared = _scorer.TokenizedReferences.from_captions(
            self._references, self._reference_counts
        )
        counts = resolve_frequencies(prepared, self._frequencies, self._token_policy.unit)
        return _scorer.NativeCider(prepared, counts, CIDER_SIGMA, count_available_cores())

    def _check_indices(self, image_indices: NDArray[np.integer]) -> None:
        image_count = len(self._reference_counts)
        invalid_indices = image_indices[(image_indices < 0) | (image_indices >= image_count)]
        if invalid_indices.size:
            raise UserError(
                f"images contains {invalid_indices[0]}, but there are references for "
                f"{image_count} images. Pass indices into the references, not image ids."
            )


def _count_samples_per_image(
    image_indices: NDArray[np.integer], token_ids: NDArray[np.integer]
) -> int:
    batch_size, row_count = len(image_indices), len(token_ids)
    if token_ids.ndim == 3 and row_count == batch_size:
        return int(token_ids.shape[1])
    if token_ids.ndim == 2:
        samples_per_image = row_count // max(batch_size, 1)
        if samples_per_image * batch_size == row_count:
            return samples_per_image
    raise UserError(
        f"images has length {batch_size} and samples has length {row_count}. "
        "For B images, pass samples of shape [B, K, T] or [B * K, T]."
    )


def _match_array_type(rewards: FloatArray, samples: object) -> Any:
    """Convert `rewards` to a tensor on the device of `samples`, if `samples` is a tensor."""
    torch = sys.modules.get("torch")  # If the caller has not imported it, there is no tensor.
    if torch and isinstance(samples, torch.Tensor):
        return torch.as_tensor(rewards, dtype=torch.float32, device=samples.device)
    return rewards
