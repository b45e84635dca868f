import sys

from autoosd.cli.main import main

sys.exit(main())
