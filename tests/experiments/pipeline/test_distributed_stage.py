"""Distribution of a stage's batches over ranks, and resuming after an interruption."""

from functools import partial

from cc12m.cache import Cache
from cc12m.experiments.pipeline.distributed_stage import DistributedStage, StageKey
from fixtures.nfs_client import NfsClient
from fixtures.processes import run_on_ranks


def test_ranks_divide_the_batches_that_an_interrupted_run_did_not_finish(tmp_path):
    content = b"abcdefghijklm"

    def run_stage(ranks, failing_start=None):
        """Return the start index of each batch that this rank computed, and the stage's output."""
        computed_starts = []

        def compute_batch(rows):
            if rows.start == failing_start:
                raise RuntimeError("interrupted")
            computed_starts.append(rows.start)
            return content[rows]

        class CopyStage(DistributedStage):
            @property
            def key(self):
                return StageKey("copy", version=1, inputs=0)

            def build(self, output_directory, scratch_directory):
                batches = self.compute_batches(
                    compute_batch, len(content), 2, scratch_directory / "batches", self.label
                )
                if self.ranks.is_main_process:
                    (output_directory / "output").write_bytes(b"".join(batches))

        stage = CopyStage("test", Cache(tmp_path), ranks, dependency=None)
        # Each rank is a node that has cached the absence of whatever does not exist yet.
        with NfsClient(tmp_path).mount():
            stage.directory.exists()
            ranks.barrier()
            stage.run()
            return computed_starts, (stage.directory / "output").read_bytes()

    (error,) = run_on_ranks(1, partial(run_stage, failing_start=6))
    assert str(error) == "interrupted"
    assert run_on_ranks(2, run_stage) == [([6, 10], content), ([8, 12], content)]
    assert run_on_ranks(2, run_stage) == [([], content), ([], content)]
