import sys

from tensorblame.cli.main import main

sys.exit(main())
