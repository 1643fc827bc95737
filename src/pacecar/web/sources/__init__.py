"""A batch and its tasks in one shape, whether they come from the batch's folder or from history."""

from pacecar.web.sources.kept import Kept
from pacecar.web.sources.live import Live
from pacecar.web.sources.shapes import Curves, Head, Task

__all__ = ["Curves", "Head", "Kept", "Live", "Source", "Task"]

Source = Live | Kept
