"""Each worker of the embedded Ray imports this first."""

from mmflow.core.machine import collect_garbage_lazily

collect_garbage_lazily()
