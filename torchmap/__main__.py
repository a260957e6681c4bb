import sys

from torchmap.cli import main

sys.exit(main())
