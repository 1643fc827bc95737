"""A seeded harness that does harm to running batches, and checks what docs/reliability.md promises."""
