"""Triton kernels, for float32 tensors. Import a module only if ``devices.supports_triton``.

No kernel uses atomics or autotuning, so the order of every sum depends on the shapes alone.
Triton reads annotations as compiler directives, so kernels annotate only their constants.
"""
