import gc
import os
import sys


def run() -> None:
    gc.disable()  # the process is short, and collecting would take a tenth of it
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start threads in vain
    from torchmap.cli.arguments import main

    status = main()
    gc.freeze()  # nor on the way out
    sys.exit(status)


if __name__ == "__main__":
    run()
