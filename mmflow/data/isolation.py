"""Building chunks in a child process, so a file that crashes its decoder costs only itself."""

import mmap
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
import weakref
from collections import Counter

from mmflow.core.errors import MmflowError
from mmflow.data.chunks import Chunk
from mmflow.data.extraction import build_chunk

# One thread a child: children run side by side, and results must not depend on a thread count.
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
# glibc would hand each freed array back to the kernel, and fault its pages in again for the next.
_KEEP_MEMORY = dict.fromkeys(["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"], str(1 << 28))
_per_thread = threading.local()


def build_safely(chunk: Chunk) -> None:
    """Build a chunk in this thread's child process, which is kept alive for the next chunk.

    If the child crashes, it is restarted. An example that crashes it twice is rejected.
    """
    crashes: Counter[int] = Counter()
    while True:
        child = getattr(_per_thread, "child", None) or _Child()
        _per_thread.child = child
        if child.build(chunk):
            return
        _per_thread.child = None
        code, position = child.process.wait(), child.position[0]
        cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
        if code == -signal.SIGINT:
            raise KeyboardInterrupt
        # One death may be somebody else's doing. Two at the same file are the file's.
        crashes[position] += 1
        if crashes[position] == 2:
            if position < 0 or code > 0:
                raise MmflowError(f"Feature extraction stopped with {cause}. See any error above.")
            chunk.crashed[position] = f"crashes the decoder ({cause})"


class _Child:
    def __init__(self) -> None:
        with tempfile.TemporaryFile() as shared:
            shared.truncate(8)
            self.position = _shared_number(shared.fileno())  # survives the child's death
            self.position[0] = -1
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(shared.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[shared.fileno()],
                env=os.environ | _ONE_THREAD | _KEEP_MEMORY,
            )
        weakref.finalize(self, _stop, self.process)

    def build(self, chunk: Chunk) -> bool:
        """Have the child build a chunk, and raise any error it reports. Return False if it died."""
        assert self.process.stdin
        assert self.process.stdout
        try:
            pickle.dump(chunk, self.process.stdin)
            self.process.stdin.flush()
            error = pickle.load(self.process.stdout)
        except (BrokenPipeError, EOFError):
            return False
        if error:
            raise error
        return True


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


def _shared_number(descriptor: int) -> memoryview:
    return memoryview(mmap.mmap(descriptor, 8)).cast("q")


def _serve(position: memoryview) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # a library that prints must not write into the replies
    requests = os.fdopen(0, "rb")
    while requests.peek(1):  # ends when the parent does
        error = None
        try:
            build_chunk(pickle.load(requests), lambda at: position.__setitem__(0, at))
        except (MmflowError, OSError) as raised:
            error = raised
        except Exception:
            error = MmflowError(f"Feature extraction failed:\n{traceback.format_exc()}")
        pickle.dump(error, replies)


if __name__ == "__main__":
    _serve(_shared_number(int(sys.argv[1])))
