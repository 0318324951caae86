"""`python -m aads_ros.nodes ROLE --ros-args -p scene:=SCENE` runs one node."""

import gc
import os

if __name__ == "__main__":
    parent = os.getppid()  # now, because it may end during the imports
    gc.disable()  # until the imports are done, which that makes a tenth quicker
    # Kernels have their own threads, and those of BLAS spin while they wait for work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from aads_ros.nodes.startup.node_process import main

    main(parent)
