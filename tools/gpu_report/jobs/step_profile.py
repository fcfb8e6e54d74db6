"""Profile one training step of the captioner at the `paper` scale."""

import statistics
import time

from torch.profiler import DeviceType, profile, supported_activities

from baselines.kernel_timing import USE_INTERPRETER
from fixtures.paper_step import ARCHITECTURE, build_captioner, build_trainer, generate_batches
from gpu_report.events import dump_stack_on_timeout, emit_event

_UNPROFILED_STEP_COUNT = 2 if USE_INTERPRETER else 10


def main() -> None:
    """Emit the "profile" event: the time of each GPU kernel or, without a GPU, of each operator."""
    trainer = build_trainer(build_captioner())
    (batch,) = generate_batches("CC12M", 1)
    step_seconds = []
    for step in range(1, _UNPROFILED_STEP_COUNT + 1):
        start_time = time.perf_counter()
        trainer.step(step, batch)  # Returning the loss synchronises with the GPU.
        step_seconds.append(time.perf_counter() - start_time)

    with profile(activities=supported_activities()) as profiler:
        trainer.step(_UNPROFILED_STEP_COUNT + 1, batch)
    entries = []
    for event in profiler.key_averages():
        if USE_INTERPRETER:
            microseconds = event.self_cpu_time_total
        elif event.device_type == DeviceType.CUDA and not event.is_user_annotation:
            microseconds = event.self_device_time_total
        else:  # A call on the host, or an annotation that spans kernels which are also listed.
            continue
        entries.append(
            {"name": event.key, "call_count": event.count, "total_ms": microseconds / 1000}
        )
    total_ms = sum(entry["total_ms"] for entry in entries)
    if not total_ms:
        raise RuntimeError("torch.profiler recorded no GPU kernels: is CUPTI available?")

    description = (
        f"A captioner of width {ARCHITECTURE.width} with {ARCHITECTURE.encoder_layers} + "
        f"{ARCHITECTURE.decoder_layers} layers, on {len(batch.lengths):,} synthetic captions with "
        f"CC12M's lengths ({len(batch.tokens):,} tokens)"
    )
    payload = {
        "description": description,
        "step_ms": 1000 * statistics.median(step_seconds[1:]),  # The first step compiles.
        "activity": "CPU operator calls" if USE_INTERPRETER else "GPU kernels and copies",
        "call_count": sum(entry["call_count"] for entry in entries),
        "total_ms": total_ms,
        "entries": sorted(entries, key=lambda entry: entry["total_ms"], reverse=True),
    }
    emit_event("profile", payload)


if __name__ == "__main__":
    dump_stack_on_timeout()
    main()
