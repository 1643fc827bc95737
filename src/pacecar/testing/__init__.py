"""The tests that every engine must pass, for a plug-in's author to run with pytest. See docs/engines/writing.md."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.base", f"{__name__}.conformance")

from pacecar.testing.conformance import EngineConformance  # noqa: E402

__all__ = ["EngineConformance"]
