"""Adds the engines in this folder to any Python that has the folder on its PYTHONPATH, such as a supervisor."""

import os

# Workers and their tasks inherit the path, and need no engine.
if not (lineage := os.environ.get("PACECAR_LINEAGE")) or lineage.endswith("/searcher]"):
    from pacecar import engines
    from pacecar.engines import registry

    engines.__path__.append(os.path.dirname(__file__))
    registry._CLASSES |= {"nodes": "Nodes", "apart": "Apart"}
    registry.NAMES = tuple(registry._CLASSES)
