"""Evaluations: rows, a rollout and a score, run as a kind of batch.

To start one, `api.py` parses `options.py` and loads `rows.py`, `compile.py` makes the plan, `submit.py` starts or
resumes the batch, and `session.py` waits for it. `several.py` does that for several rollouts at once.
Users get `evaluation.py`, `groups.py` and `comparison.py`. `files.py` writes and reads them, as the rows of
`eval_protocol.py` or of `sample_table.py`. The dashboard reads `steps.py`, `sample_index.py` and `transcripts.py`.
Other packages reach the rules through `kind.py`. It uses `readiness.py` (what may run), `dispatch.py` (on which
worker), `samples.py` and `progress.py` (what came of it) and `scores.py` (metrics and gates). A supervisor imports
these six and this file, so they may need only the standard library.

Two parts are elsewhere: `core/evals.py` is the stored shape, and `worker/evals/` runs the calls.
"""
