"""`sharded_contrastive_loss` and `ClipLoss` on two and three gloo ranks."""

import sys

import pytest
import torch

from cc12m_kernels import contrastive_loss, sharded_contrastive_loss
from fixtures.loss_ranks import SCALE, RankCase, run_on_ranks
from oracles.kernel_references import (
    compute_loss_and_gradients,
    compute_open_clip_local_losses,
    compute_two_matrix_loss,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's loopback interface")

LOCAL_LOSS = {"local_loss": True, "gather_with_grad": True}
SHARDED_CASES = {
    "unequal shards": RankCase((70, 3, 131)),
    "groups across ranks": RankCase((9, 140), group_count=20),
    "empty shards": RankCase((0, 5, 0), group_count=3),
    "one pair each": RankCase((1, 1)),
    "subgroup": RankCase((4, 7), process_ranks=(1, 2)),
    "triton": RankCase((140, 0, 70), torch.float32, "triton"),
    "triton with groups": RankCase((30, 150), torch.float16, "triton", group_count=40),
}
CASES = {
    **SHARDED_CASES,
    **{("local", size): RankCase((70,) * size, module_options=LOCAL_LOSS) for size in (2, 3)},
    **{
        ("global", flag): RankCase((3, 3), module_options={"gather_with_grad": flag})
        for flag in (False, True)
    },
    **{
        ("flops", size): RankCase(
            (180 // size,) * size, module_options=LOCAL_LOSS, count_flops=True
        )
        for size in (1, 2, 3)
    },
    "wrong rank": RankCase((3, 3), module_options=LOCAL_LOSS | {"rank": 2}),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    pytest.importorskip("triton")
    return run_on_ranks(CASES, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("name", SHARDED_CASES)
def test_mean_over_ranks_is_the_loss_and_gradient_of_the_whole_batch(results, name):
    case = SHARDED_CASES[name]
    image, text, groups = case.generate_batch()
    expected_results = compute_loss_and_gradients(
        compute_two_matrix_loss, image.double(), text.double(), SCALE, groups
    )
    losses, grad_images, grad_texts, grad_scales = zip(*results[name], strict=True)
    sums = sum(losses), torch.cat(grad_images), torch.cat(grad_texts), sum(grad_scales)
    tolerance = {torch.float64: 1e-12, torch.float32: 3e-5, torch.float16: 1e-3}[case.dtype]
    for actual, expected in zip(sums, expected_results, strict=True):
        error = actual.double() / len(case.pair_counts) - expected
        assert error.abs().max() <= tolerance * expected.abs().max()


@pytest.mark.parametrize("world_size", [2, 3])
def test_local_loss_matches_open_clip(results, world_size):
    """open_clip's gather sums the gradients of all ranks' losses, and DDP does so for the scale."""
    image, text, _ = CASES["local", world_size].generate_batch()
    expected_losses = compute_open_clip_local_losses(image, text, SCALE, world_size)
    _, *expected_gradients = compute_loss_and_gradients(
        lambda *inputs: compute_open_clip_local_losses(*inputs[:3], world_size).sum(),
        *(image, text, SCALE),
    )
    losses, grad_images, grad_texts, grad_scales = zip(*results["local", world_size], strict=True)
    torch.testing.assert_close(torch.stack(losses), expected_losses)
    gradients = [torch.cat(grad_images), torch.cat(grad_texts), sum(grad_scales)]
    torch.testing.assert_close(gradients, expected_gradients)


@pytest.mark.parametrize(("gather_with_grad", "factor"), [(False, 1), (True, 2)])
def test_without_local_loss_each_rank_gets_the_global_loss(results, gather_with_grad, factor):
    """With `gather_with_grad`, open_clip sums each embedding's gradient over both ranks."""
    image, text, _ = CASES["global", gather_with_grad].generate_batch()
    loss, grad_image, grad_text, grad_scale = compute_loss_and_gradients(
        compute_two_matrix_loss, image, text, SCALE
    )
    expected = [
        (loss, factor * grad_image.chunk(2)[rank], factor * grad_text.chunk(2)[rank], grad_scale)
        for rank in range(2)
    ]
    torch.testing.assert_close(results["global", gather_with_grad], expected)


@pytest.mark.parametrize("world_size", [2, 3])
def test_work_per_rank_is_inversely_proportional_to_the_world_size(results, world_size):
    (single_rank_flops,) = results["flops", 1]
    assert single_rank_flops > 0
    assert results["flops", world_size] == [single_rank_flops / world_size] * world_size


def test_rank_that_differs_from_the_process_group_is_rejected(results):
    assert ["but torch.distributed has" in str(x) for x in results["wrong rank"]] == [True, True]


def test_one_rank_needs_no_process_group():
    image, text, groups = RankCase((6,), group_count=3).generate_batch()
    loss = sharded_contrastive_loss(image, text, SCALE, groups, pair_counts=[6])
    assert loss == contrastive_loss(image, text, SCALE, groups)


@pytest.mark.parametrize(
    ("pair_counts", "message"),
    [
        ([], r"non-negative and not all 0, got \[\]"),
        ([6, -1], r"non-negative and not all 0, got \[6, -1\]"),
        ([5], r"pair_counts\[0\] is 5, but image has shape \[6, 8\]"),
        ([6, 6, 6], "pair_counts has 3 counts, but process_group has 2 ranks"),
    ],
)
def test_invalid_pair_counts_are_rejected(monkeypatch, pair_counts, message):
    monkeypatch.setattr(torch.distributed, "get_rank", lambda group: 0)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda group: 2)
    image, text, _ = RankCase((6,)).generate_batch()
    with pytest.raises(ValueError, match=message):
        sharded_contrastive_loss(image, text, SCALE, pair_counts=pair_counts)
