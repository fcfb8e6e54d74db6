"""Baseline implementations of recall@K in both directions. They break ties arbitrarily.

    python ranking.py NAME EMBEDDINGS.npz

Each returns text-to-image, then image-to-text recall, in percent. `image_of[i]` is the image
of text `i`. torch is imported only by the baselines that use it, because start-up is timed too.
"""

import sys

import numpy as np

K_VALUES = (1, 5, 10)


def compute_recall_by_counting(images, texts, image_of):
    """Minimal NumPy: one matmul, and one comparison in each direction."""
    images, texts = (x / np.sqrt(np.vecdot(x, x))[:, None] for x in (images, texts))
    scores = texts @ images.T
    positive_scores = scores[np.arange(len(texts)), image_of]
    best_positive_scores = np.full(len(images), -1, scores.dtype)
    np.maximum.at(best_positive_scores, image_of, positive_scores)
    ranks_by_direction = (
        np.count_nonzero(scores > positive_scores[:, None], axis=1),
        np.count_nonzero(scores > best_positive_scores, axis=0),
    )
    return [100 * (ranks < k).mean() for ranks in ranks_by_direction for k in K_VALUES]


def compute_recall_by_topk(images, texts, image_of):
    """Minimal torch: one matmul, and one top-k in each direction."""
    import torch

    scores = _compute_cosine_similarities(images, texts)
    image_of = torch.from_numpy(image_of)
    hits_by_direction = (
        scores.topk(max(K_VALUES)).indices == image_of[:, None],
        image_of[scores.T.topk(max(K_VALUES)).indices] == torch.arange(len(images))[:, None],
    )
    return [
        100 * hits[:, :k].any(dim=1).double().mean().item()
        for hits in hits_by_direction
        for k in K_VALUES
    ]


def compute_recall_by_one_hot(images, texts, image_of):
    """CLIP_benchmark's method: one-hot encode the top K, for each K and each 64 queries."""
    import torch

    scores = _compute_cosine_similarities(images, texts)
    positives = torch.zeros_like(scores, dtype=torch.bool)
    positives[torch.arange(len(scores)), torch.from_numpy(image_of)] = True

    def compute_hit_rate(scores, positives, k):
        hits = []
        for batch, batch_positives in zip(scores.split(64), positives.split(64), strict=True):
            top_k = torch.nn.functional.one_hot(batch.topk(k).indices, batch.shape[1])
            hits.append((top_k * batch_positives[:, None]).sum(dim=(1, 2)) > 0)
        return torch.cat(hits).double().mean().item()

    directions = (scores, positives), (scores.T, positives.T)
    return [100 * compute_hit_rate(*direction, k) for direction in directions for k in K_VALUES]


def _compute_cosine_similarities(images, texts):
    import torch

    images, texts = (torch.nn.functional.normalize(torch.from_numpy(x)) for x in (images, texts))
    return texts @ images.T


BASELINES = {
    "CLIP_benchmark's way": compute_recall_by_one_hot,
    "torch.topk": compute_recall_by_topk,
    "bare NumPy": compute_recall_by_counting,
}

if __name__ == "__main__":
    name, embeddings_path = sys.argv[1:]
    print(*BASELINES[name](*np.load(embeddings_path).values()))
